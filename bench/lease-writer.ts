import type { Client } from './client.ts';
import { elapsedMs } from './samples.ts';

/** Makes a bare Lease under the path `leases`. The result updates it, and gives the time taken. */
export async function leaseWriter(
  api: Client,
  leases: string,
  name: string,
): Promise<() => Promise<number>> {
  let lease = await api.call<{ metadata: object }>('POST', leases, { metadata: { name } });
  let count = 0;
  return () =>
    elapsedMs(async () => {
      // Leasehold clears the field managers of its own Leases, which makes a write cheaper.
      const metadata = { ...lease.metadata, managedFields: [{}] };
      const spec = { holderIdentity: 'raw', leaseTransitions: ++count };
      lease = await api.call('PUT', `${leases}/${name}`, { ...lease, metadata, spec });
    });
}
