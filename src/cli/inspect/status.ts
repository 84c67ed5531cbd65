import { setTimeout as sleep } from 'node:timers/promises';
import type { Copy } from '../../engine/store.ts';
import type { KubeClient } from '../../kube/client.ts';
import { LEASES } from '../../kube/resources.ts';
import { type Selection, listAll, listAndWatch } from '../../kube/watch.ts';
import { decode } from '../../lock/codec.ts';
import { EMPTY_DOCUMENT } from '../../lock/document.ts';
import { MANAGED_SELECTOR, keyOf } from '../../operator/resource.ts';
import { type Lease, copyOf } from '../../stores/lease-object.ts';
import { connect } from '../cluster.ts';
import type { StatusFlags } from '../commands/status.ts';
import { UsageError } from '../flags.ts';
import { locate, openLocks, readCopy, storedIn } from '../locks.ts';
import { exitOncePrinted, print, printable, printableJson, table } from '../terminal.ts';
import { LIST_HEADER, type LockStatus, detail, listRow, lockStatus } from './lock-status.ts';

/** A holder that has died changes nothing, so a watch looks for `overdue` by the clock. */
const REVIEW_MS = 1000;

let lastWarning = '';

function warnOfOutage(cause: string): void {
  if (cause !== lastWarning) console.error(`warning: this may be out of date: ${printable(cause)}`);
  lastWarning = cause;
}

/** The same for two states that differ only by a renewal. */
function gist(status: LockStatus): string {
  return JSON.stringify({ ...status, renewTime: undefined });
}

async function showOne(name: string, flags: StatusFlags): Promise<void> {
  const locks = await openLocks(flags, {
    onWatchFailure: (_address, failure) => warnOfOutage(failure.detail),
  });
  let place = await locate(locks, { name, key: flags.key });
  const label = { namespace: locks.namespace, ...place.address };
  let newest = await readCopy(place);
  let shown = '';
  const show = (copy: Copy): LockStatus => {
    if (copy.version > newest.version) newest = copy;
    const status = lockStatus(label, decode(storedIn(newest), place.policy), Date.now());
    if (gist(status) === shown) return status;
    if (flags.output) print(printableJson(status, flags.watch ? undefined : 2));
    else print((shown && '\n---\n') + detail(status, Date.now()));
    shown = gist(status);
    return status;
  };
  const { state } = show(newest);
  if (!flags.watch) return exitOncePrinted(state === 'unreadable' ? 1 : 0);
  setInterval(() => show(newest), REVIEW_MS);
  while (place.unused) {
    await sleep(REVIEW_MS);
    place = await locate(locks, place.address);
  }
  place.store.watch(place.address, show);
}

/** The Leases of a namespace or a cluster, and what has been printed of each. */
class Listing {
  readonly #flags: StatusFlags;
  readonly #leases = new Map<string, Lease>();
  readonly #shown = new Map<string, string>();
  /** The widest cell of each column so far, so that later rows line up with earlier ones. */
  #widest: string[] | undefined;

  constructor(flags: StatusFlags) {
    this.#flags = flags;
  }

  /** Takes in a whole list, and gives the locks that differ from what was last given. */
  replace(leases: readonly Lease[]): LockStatus[] {
    const present = new Set(leases.map((lease) => keyOf(lease)));
    const gone = [...this.#leases].filter(([key]) => !present.has(key));
    return [
      ...gone.flatMap(([, lease]) => this.update(lease, true)),
      ...leases.flatMap((lease) => this.update(lease, false)),
    ];
  }

  update(lease: Lease, deleted: boolean): LockStatus[] {
    const key = keyOf(lease);
    const [name = '', keyHash] = lease.metadata.name.split('.');
    const namespace = lease.metadata.namespace ?? '';
    const lock = keyHash === undefined ? undefined : this.#leases.get(`${namespace}/${name}`);
    const parent = lock && decode(copyOf(lock));
    const stored = deleted ? { document: EMPTY_DOCUMENT, deleting: false } : copyOf(lease);
    const decoded = decode(stored, parent?.kind === 'record' ? parent.record.policy : undefined);
    const status = lockStatus({ namespace, name, keyHash }, decoded, Date.now());
    const earlier = this.#shown.get(key);
    // A lock may have thousands of keys that were used once.
    const idleKey =
      keyHash !== undefined &&
      'holders' in status &&
      status.holders.length + status.waiters.length === 0;
    if (deleted) this.#leases.delete(key);
    else this.#leases.set(key, lease);
    if (deleted || idleKey) this.#shown.delete(key);
    else this.#shown.set(key, gist(status));
    return earlier === gist(status) || (idleKey && earlier === undefined) ? [] : [status];
  }

  print(statuses: readonly LockStatus[]): void {
    if (statuses.length === 0) return;
    if (this.#flags.output) {
      print(statuses.map((status) => printableJson(status)).join('\n'));
      return;
    }
    const first = this.#widest === undefined;
    const rows = [LIST_HEADER, ...statuses.map((status) => listRow(status, Date.now()))].map(
      (row) => row.slice(this.#flags.allNamespaces ? 0 : 1),
    );
    const wider = (a: string[], b: string[]): string[] =>
      a.map((cell, column) => ((b[column]?.length ?? 0) > cell.length ? (b[column] ?? '') : cell));
    this.#widest = [...rows, this.#widest ?? []].reduce(wider);
    const lines = table([this.#widest, ...rows]).split('\n');
    print(lines.slice(first ? 1 : 2).join('\n'));
  }

  watch(client: KubeClient, selection: Selection): void {
    listAndWatch<Lease>(
      client,
      selection,
      {
        onList: (leases) => this.print(this.replace(leases)),
        onChange: (lease, deleted) => this.print(this.update(lease, deleted)),
        onFailure: ({ message }) => warnOfOutage(message),
      },
      new AbortController().signal,
    );
    setInterval(() => this.print(this.replace([...this.#leases.values()])), REVIEW_MS);
  }
}

async function showAll(flags: StatusFlags): Promise<void> {
  const { client, namespace: own } = await connect(flags);
  const namespace = flags.allNamespaces ? undefined : own;
  const selection = { resource: LEASES, namespace, labelSelector: MANAGED_SELECTOR };
  const list = await listAll<Lease>(client, selection);
  if (!list.ok) throw new UsageError(list.message);
  const listing = new Listing(flags);
  const locks = listing.replace(list.body.items);
  if (flags.output && !flags.watch) print(printableJson({ locks }, 2));
  else listing.print(locks);
  if (locks.length === 0 && !flags.output) {
    console.error(`No locks in ${namespace ? `namespace ${namespace}` : 'any namespace'}.`);
  }
  if (!flags.watch) return exitOncePrinted(0);
  listing.watch(client, selection);
}

export function showStatus(name: string | undefined, flags: StatusFlags): Promise<void> {
  if (name === undefined && flags.key !== undefined) {
    throw new UsageError("--key needs the lock's name: status NAME --key KEY");
  }
  if (name !== undefined && flags.allNamespaces) {
    throw new UsageError('a lock is named within one namespace. Leave out the name, or -A.');
  }
  return name === undefined ? showAll(flags) : showOne(name, flags);
}
