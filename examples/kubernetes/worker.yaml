# One of three workers is active, and the program knows nothing of locks. In the other two pods, the
# guard waits and hasn't started it. When the active one dies, another takes over at once.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: worker
---
apiVersion: leasehold.dev/v1
kind: DistributedLock
metadata:
  name: worker
spec:
  serviceAccountNames: [worker]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker
spec:
  replicas: 3
  selector:
    matchLabels: { app: worker }
  template:
    metadata:
      labels:
        app: worker
        leasehold.dev/inject: 'true'
      annotations:
        leasehold.dev/guard: app=worker # CONTAINER=LOCK
    spec:
      serviceAccountName: worker
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: app
          image: node:24-slim
          # Your program. A waiting pod doesn't run it, so give it no probe that needs it running.
          command: [node, --eval]
          args:
            - |
              const token = process.env.LEASEHOLD_TOKEN;
              const work = () => console.log(`${new Date().toISOString()} working with token ${token}`);
              work();
              setInterval(work, 100);
          env:
            # After a yield or a loss, wait for the lock again in the same container.
            - { name: LEASEHOLD_SUPERVISE, value: 'true' }
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
