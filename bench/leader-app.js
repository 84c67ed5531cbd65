// The app of the failover measures. Usage: node leader-app.js SIDECAR_URL ELECTION
// Plain JavaScript, as a deployed app is: with Node's type stripper loaded it takes longer to die.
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
