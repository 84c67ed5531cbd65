import { writeContext } from '../engine/context.ts';
import type { EngineOptions } from '../engine/engine.ts';
import { type Address, type Copy, storedIn } from '../engine/store.ts';
import { decode, encode } from '../lock/codec.ts';
import { describeHolders } from '../lock/describe.ts';
import { underLock } from '../lock/keys.ts';
import type { Holder, LockRecord } from '../lock/record.ts';
import { Transaction } from '../lock/transaction.ts';
import { LockError, invalid } from '../protocol/errors.ts';
import type { HolderInfo } from '../protocol/wire.ts';
import type { MemoryStore } from '../stores/memory.ts';

export interface Revocation {
  readonly address: Address;
  /** An identity. By default every holder is meant. */
  readonly holder?: string | undefined;
  readonly force?: boolean | undefined;
}

function recordIn(copy: Copy): LockRecord {
  const decoded = decode(storedIn(copy));
  if (decoded.kind === 'record') return decoded.record;
  throw new Error(`a record in memory is unreadable: ${decoded.detail}`);
}

/** Throws if there is nobody, since a test that revokes nothing would pass for the wrong reason. */
function choose({ state }: LockRecord, { address, holder, force }: Revocation): Holder[] {
  const chosen = state.holders.filter(
    ({ identity, tombstone }) => (force || !tombstone) && identity === (holder ?? identity),
  );
  if (chosen.length === 0) {
    const who = holder === undefined ? 'Nobody holds' : `${JSON.stringify(holder)} doesn't hold`;
    const key = address.key === undefined ? '' : `the key ${JSON.stringify(address.key)} of `;
    throw new LockError('not-found', `${who} ${key}"${address.name}".`);
  }
  if (force) return chosen;
  if (chosen.some(({ durable }) => durable)) {
    throw invalid('force', "must be true for a durable hold, which can't be asked to yield");
  }
  // Grants made by one write share a token, and it is tokens that are revoked.
  const tokens = new Set(chosen.map(({ token }) => token));
  return state.holders.filter(({ token, tombstone }) => !tombstone && tokens.has(token));
}

/** Does what `leasehold revoke` does. Resolves to the holders that were asked to yield, or removed. */
export async function revoke(
  store: MemoryStore,
  participant: Pick<EngineOptions, 'clock' | 'random'>,
  revocation: Revocation,
): Promise<HolderInfo[]> {
  const { address, force } = revocation;
  for (;;) {
    const [copy, lock] = await Promise.all([
      store.read(address),
      store.read({ name: address.name }),
    ]);
    const record = underLock(recordIn(copy), recordIn(lock));
    const holders = choose(record, revocation);
    if (copy.kind === 'absent') throw new Error('a record that has holders is absent');
    let next: LockRecord;
    if (force) {
      const transaction = new Transaction(record, writeContext(participant, copy.version));
      for (const { id } of holders) transaction.release(id, 'forced');
      transaction.promote();
      next = transaction.finish();
    } else {
      const tokens = new Set([...record.revokedTokens, ...holders.map(({ token }) => token)]);
      next = { ...record, revokedTokens: [...tokens] };
    }
    const outcome = await store.write(address, copy, encode(next, copy.document));
    if (outcome.kind === 'present') {
      return describeHolders({ ...record, state: { ...record.state, holders } });
    }
  }
}
