# A Job that skips its work if another run keeps the lock. The sidecar ends with the Job.
# The lock isn't declared, so the account gets the chart's role for all locks of the namespace.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: report
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: report-leasehold
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: leasehold-sidecar }
subjects:
  - { kind: ServiceAccount, name: report }
---
apiVersion: batch/v1
kind: Job
metadata:
  name: report
spec:
  backoffLimit: 2
  # A retry must not take a pod of this Job that is still terminating for another run.
  podReplacementPolicy: Failed
  template:
    metadata:
      labels:
        leasehold.dev/inject: 'true'
      annotations:
        leasehold.dev/guard: report=nightly-report # CONTAINER=LOCK
    spec:
      serviceAccountName: report
      restartPolicy: Never
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: report
          image: busybox:1.37
          # Your work. It gets SIGTERM on a yield, and is killed if the lock is lost.
          command: [echo, writing the report]
          env:
            # Longer than the lease duration of 15 s, so that a retry outwaits its own dead pod.
            - { name: LEASEHOLD_WAIT, value: 20s }
            # A lock that is still busy then is another run's, and that is no failure.
            - { name: LEASEHOLD_BUSY_EXIT_CODE, value: '0' }
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
