import { toleranceOf } from '../../operator/tolerance.ts';
import { someOf } from '../terminal.ts';
import type { Finding } from './checks.ts';
import type { Examined } from './records.ts';

/** Warns of holds that an outage would end although their lock has a tolerance. They are still safe. */
export function checkWitnesses(records: readonly Examined[]): Finding {
  const locks = records.flatMap(({ name, record }) => {
    const tolerance = toleranceOf(record);
    return tolerance ? [{ name, ...tolerance }] : [];
  });
  if (locks.length === 0) return { result: 'ok', detail: 'no lock has an outage tolerance' };
  const exposed = locks.filter(({ status }) => status === 'False');
  if (exposed.length === 0) {
    return { result: 'ok', detail: someOf(locks.map(({ name, reason }) => `${name} (${reason})`)) };
  }
  const causes = exposed.map(({ name, message }) => `${name} (${message})`);
  return {
    result: 'warn',
    detail: `an outage of the API server would end the hold of ${someOf(causes)}`,
    fix: [...new Set(exposed.map(({ fix }) => fix))].join(' '),
  };
}
