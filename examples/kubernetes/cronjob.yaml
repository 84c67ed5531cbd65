# An hourly job that runs at most once an hour, even if Kubernetes starts it twice or a person starts
# it too. A run that finds the lock busy does nothing, and succeeds.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: hourly-sync
---
apiVersion: leasehold.dev/v1
kind: DistributedLock
metadata:
  name: hourly-sync
spec:
  serviceAccountNames: [hourly-sync]
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: hourly-sync
spec:
  schedule: '17 * * * *'
  # The minimum hold of a run that started much later would keep out the next hour's.
  startingDeadlineSeconds: 300
  jobTemplate:
    spec:
      # A second try would find the first one's minimum hold, and so hide the failure.
      backoffLimit: 0
      template:
        metadata:
          labels: { app: hourly-sync }
        spec:
          serviceAccountName: hourly-sync
          restartPolicy: Never
          securityContext:
            runAsNonRoot: true
            seccompProfile: { type: RuntimeDefault }
          containers:
            - name: sync
              # Your image, with the leasehold command. It needs no sidecar.
              image: registry.example.com/leasehold:0.1.0
              command:
                [leasehold, run, hourly-sync, --wait=0, --min-hold=50m, --busy-exit-code=0, --]
              # Your work, which is stopped if the lock is lost.
              args: [sh, -c, 'echo "syncing with token $LEASEHOLD_TOKEN"']
              securityContext:
                allowPrivilegeEscalation: false
                capabilities: { drop: [ALL] }
