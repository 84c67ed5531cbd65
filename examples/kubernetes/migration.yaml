# Five pods start together, and run their migration one at a time.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: shop
---
apiVersion: leasehold.dev/v1
kind: DistributedLock
metadata:
  name: shop-migration
spec:
  serviceAccountNames: [shop]
  maxHoldSeconds: 600 # stops a migration that hangs
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop
spec:
  replicas: 5
  selector:
    matchLabels: { app: shop }
  template:
    metadata:
      labels:
        app: shop
        leasehold.dev/inject: 'true'
      annotations:
        leasehold.dev/guard: migrate=shop-migration # CONTAINER=LOCK
    spec:
      serviceAccountName: shop
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        seccompProfile: { type: RuntimeDefault }
      initContainers:
        # The sidecar is running before this starts.
        - name: migrate
          image: busybox:1.37
          # Your migration. If it fails or is stopped, the container runs again.
          command: [sh, -c, 'echo migration started; sleep 2; echo migration finished']
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
      containers:
        - name: app
          image: busybox:1.37
          command: [sh, -c, 'trap exit TERM; while :; do sleep 3600 & wait; done']
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
