// How an entry lists its shards. Every member watches every write, so the list is kept short.
import { GROUP_LIMITS } from '../protocol/groups.ts';
import { type Check, isObject, isToken, optional } from './shape.ts';

/** The shards by the token that granted them, as in `{"4711": "0-15,18"}`. */
export type ShardList = Readonly<Record<string, string>>;

/** The token of each shard. */
export type ShardTokens = ReadonlyMap<number, string>;

/** What a member's own sidecar changes in its entry. Applying it late or twice does no harm. */
export interface MemberChange {
  readonly draining?: true | undefined;
  /** The shards that the app gave back, or was never told of. */
  readonly released?: ShardList | undefined;
  /** The shards that the app lost, and whose windows have ended. The lock delay follows. */
  readonly abandoned?: ShardList | undefined;
}

const RANGE = /^(\d{1,4})(?:-(\d{1,4}))?$/;

const NONE: ShardTokens = new Map();

/** A copy of the record is looked at in many steps, and each of its lists is parsed only once. */
const parsed = new WeakMap<ShardList, ShardTokens>();

/** Few lists change from one copy to the next, so the latest are also kept by their text. */
const recent = { byText: new Map<string, ShardTokens>(), shards: 0 };
const RECENT_SHARDS = 8 * GROUP_LIMITS.shards;

/** Returns nothing if `list` is malformed, or has a shard twice. */
function parseShards(list: Readonly<Record<string, unknown>>): ShardTokens | undefined {
  const tokens = new Map<number, string>();
  for (const [token, ranges] of Object.entries(list)) {
    if (!isToken(token) || typeof ranges !== 'string') return undefined;
    for (const range of ranges.split(',')) {
      const [, first, last = first] = RANGE.exec(range) ?? [];
      const [from, to] = [Number(first), Number(last)];
      if (!(from <= to && to < GROUP_LIMITS.shards)) return undefined;
      for (let shard = from; shard <= to; shard++) {
        if (tokens.has(shard)) return undefined;
        tokens.set(shard, token);
      }
    }
  }
  return tokens;
}

function readShards(list: Readonly<Record<string, unknown>>): ShardTokens | undefined {
  const text = JSON.stringify(list);
  let tokens = recent.byText.get(text);
  if (!tokens) {
    tokens = parseShards(list);
    if (!tokens) return undefined;
    recent.shards += tokens.size;
    if (recent.shards > RECENT_SHARDS) {
      recent.byText.clear();
      recent.shards = tokens.size;
    }
    recent.byText.set(text, tokens);
  }
  parsed.set(list as ShardList, tokens);
  return tokens;
}

export const isShardList: Check = (list) => isObject(list) && readShards(list) !== undefined;

export const isMemberChange: Check = (change) =>
  isObject(change) && [change.released, change.abandoned].every(optional(isShardList));

/** Whether every listed shard is below `count`, and in only one of the lists. */
export function areApart(lists: readonly (ShardList | undefined)[], count: number): boolean {
  const taken = new Uint8Array(count);
  for (const list of lists) {
    for (const shard of shardsIn(list).keys()) {
      if (taken[shard] !== 0) return false;
      taken[shard] = 1;
    }
  }
  return true;
}

/** `list` must have passed `isShardList`, or come from `formatShards`. */
export function shardsIn(list: ShardList | undefined): ShardTokens {
  if (!list) return NONE;
  const tokens = parsed.get(list) ?? readShards(list);
  if (!tokens) throw new Error('a malformed list of shards was let in');
  return tokens;
}

/** Writes shards as ranges, as in `0-15,18`. */
export function formatRanges(shards: Iterable<number>): string {
  const ranges: [from: number, to: number][] = [];
  for (const shard of [...shards].toSorted((a, b) => a - b)) {
    const last = ranges.at(-1);
    if (last?.[1] === shard - 1) last[1] = shard;
    else ranges.push([shard, shard]);
  }
  return ranges.map(([from, to]) => (from === to ? from : `${from}-${to}`)).join(',');
}

/** Returns nothing for no shards, so that the field is left out. */
export function formatShards(tokens: Iterable<readonly [number, string]>): ShardList | undefined {
  const byToken = Map.groupBy(new Map(tokens), ([, token]) => token);
  if (byToken.size === 0) return undefined;
  return Object.fromEntries(
    byToken.entries().map(([token, held]) => [token, formatRanges(held.map(([shard]) => shard))]),
  );
}
