# A Job that skips its work if another run holds the lock. The sidecar ends with the Job.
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
  template:
    metadata:
      labels:
        leasehold.dev/inject: 'true'
    spec:
      serviceAccountName: report
      restartPolicy: Never
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: report
          image: curlimages/curl:8.16.0
          command: [sh, -euc]
          args:
            - |
              answer=$(curl -sS -X POST "$LEASEHOLD_URL/v1/locks/nightly-report/acquire")
              case $answer in
                *'"code":"busy"'*) echo "another run holds the lock"; exit 0 ;;
                *'"validForMs"'*) id=$(echo "$answer" | sed 's/.*"id":"\([^"]*\)".*/\1/') ;;
                *) echo "$answer"; exit 1 ;;
              esac

              status=0
              echo "writing the report" || status=$? # your work

              curl -sS --fail-with-body -X DELETE "$LEASEHOLD_URL/v1/holds/$id"
              exit $status
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
