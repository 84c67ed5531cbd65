# One of three workers is active. Each campaigns over an open connection, so when the leader's
# process dies, the kernel closes it and another worker takes over at once.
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
    spec:
      serviceAccountName: worker
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: app
          image: node:24-slim
          command: [node, --input-type=module, --eval]
          args:
            - |
              import { createInterface } from 'node:readline';
              import { Readable } from 'node:stream';
              import { setTimeout as sleep } from 'node:timers/promises';

              let hold;

              function work() {
                if (!hold || performance.now() >= hold.deadline) return;
                console.log(`${new Date().toISOString()} working with token ${hold.token}`);
              }

              async function campaign() {
                const sentAt = performance.now();
                const url = `${process.env.LEASEHOLD_URL}/v1/elections/worker/campaign`;
                const response = await fetch(url, { method: 'POST' });
                if (!response.ok) throw new Error(await response.text());
                const body = Readable.fromWeb(response.body);
                try {
                  for await (const line of createInterface({ input: body })) {
                    const { event, token, validUntilMs } = JSON.parse(line);
                    if (event === 'granted' || event === 'renewed') {
                      hold = { token, deadline: sentAt + validUntilMs };
                    }
                    if (event === 'granted') work();
                    if (event === 'yield' || event === 'lost' || event === 'released') return;
                  }
                } finally {
                  // Stop first, then release by closing the connection.
                  hold = undefined;
                  body.destroy();
                }
              }

              setInterval(work, 100);
              process.on('SIGTERM', () => process.exit(0));
              for (;;) {
                await campaign().catch((error) => console.error(error.message));
                await sleep(1000);
              }
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
