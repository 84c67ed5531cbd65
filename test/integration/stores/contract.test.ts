import { beforeAll, describe } from 'vitest';
import { connect } from '../../../src/cli/cluster.ts';
import { leaseName } from '../../../src/stores/lease-object.ts';
import { LeaseStore } from '../../../src/stores/lease.ts';
import { MemoryStore } from '../../../src/stores/memory.ts';
import { freshNamespace, onCleanUp } from '../../support/index.ts';
import { type StoreUnderTest, storeContract } from '../../support/store-contract.ts';

describe('in memory', () => {
  storeContract(() => {
    const store = new MemoryStore();
    return { store, collect: () => store.collect() };
  });
});

describe('on Leases', () => {
  let subject: StoreUnderTest;
  beforeAll(async () => {
    const ns = await freshNamespace();
    const { client } = await connect({ kubeconfig: ns.kubeconfig });
    onCleanUp(() => client.close());
    const store = new LeaseStore(client, ns.name);
    subject = { store, collect: (address) => ns.delete('leases', leaseName(address)) };
  });
  storeContract(() => subject);
});
