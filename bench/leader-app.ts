// The app of the failover measures. Usage: node leader-app.ts SIDECAR_URL ELECTION
import { request } from 'node:http';

const [url, election] = process.argv.slice(2);
const campaign = request(
  `${url}/v1/elections/${election}/campaign`,
  { method: 'POST' },
  (events) => {
    events.on('error', () => process.exit(1)).pipe(process.stdout);
  },
);
campaign.end();

process.on('SIGTERM', () => {
  campaign.destroy();
  process.exit(0);
});
