import { describeHolders } from '../../lock/describe.ts';
import { holderName } from '../holder-names.ts';
import { age, someOf } from '../terminal.ts';
import type { Finding } from './checks.ts';
import type { Examined } from './records.ts';

/** An operator that is running notes the uid of a bound object well within this time. */
const BINDING_MS = 60_000;

/** Lists the holds that no process keeps alive, and warns of a binding that would free nothing. */
export function checkHolds(records: readonly Examined[]): Finding {
  const nowMs = Date.now();
  const holds = records.flatMap(({ name, record }) =>
    describeHolders(record)
      .filter(({ durable, minHold }) => durable ?? minHold)
      .map((holder) => {
        const since = holder.durable ? ` for ${age(holder.acquireTime, nowMs)}` : '';
        const isSettled = nowMs - Date.parse(holder.acquireTime ?? '') > BINDING_MS;
        const unbound = isSettled && holder.boundTo && holder.boundTo.uid === undefined;
        return { text: `${name} is held by ${holderName(holder)}${since}`, unbound };
      }),
  );
  const unbound = holds.filter((hold) => hold.unbound).map(({ text }) => text);
  if (unbound.length === 0) {
    const detail = someOf(holds.map(({ text }) => text));
    return { result: 'ok', detail: detail || 'no lock has a durable or minimum hold' };
  }
  return {
    result: 'warn',
    detail: `the operator has not seen the bound object, so its end would free nothing: ${someOf(unbound)}`,
    fix: "Check the object's name, and that the operator runs with boundTo.enabled.",
  };
}
