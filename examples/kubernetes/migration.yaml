# Five pods start together, and run their migration one at a time, with curl alone.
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
    spec:
      serviceAccountName: shop
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        seccompProfile: { type: RuntimeDefault }
      initContainers:
        # The sidecar is running before this starts.
        - name: migrate
          image: curlimages/curl:8.16.0
          command: [sh, -euc]
          args:
            - |
              # With requestId, a restarted container gets the same hold back instead of queuing
              # behind itself. ttlSeconds frees the lock if the migration hangs.
              hold=$(curl -sS --fail-with-body "$LEASEHOLD_URL/v1/locks/shop-migration/acquire" \
                -d '{"waitSeconds": 900, "ttlSeconds": 600, "requestId": "migrate"}') ||
                { echo "$hold"; exit 1; }
              id=$(echo "$hold" | sed 's/.*"id":"\([^"]*\)".*/\1/')

              status=0
              echo "migration started"
              sleep 2 || status=$? # your migration
              echo "migration finished"

              # This fails if the lock was lost meanwhile, and the container then runs again.
              curl -sS --fail-with-body -X DELETE "$LEASEHOLD_URL/v1/holds/$id"
              exit $status
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
      containers:
        - name: app
          image: curlimages/curl:8.16.0
          command: [sh, -c, 'trap exit TERM; while :; do sleep 3600 & wait; done']
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
