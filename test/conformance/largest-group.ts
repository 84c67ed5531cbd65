import { expect } from 'vitest';
import { eventually } from '../support/index.ts';
import { Driver } from './driver.ts';
import { type Stage, urlOf } from './stage.ts';

const SHARDS = 1024;

/** A member takes all the shards that a group can have, and hands half to a rival with no loss. */
export async function checkLargestGroup(stage: Stage, command: string[]) {
  const driver = new Driver(command, { LEASEHOLD_URL: urlOf(stage.socket) });
  driver.child.on('line', (line) => {
    if (line.includes('"stop"')) driver.send('finish', { hold: JSON.parse(line).hold });
  });
  const name = await stage.lock({ shards: SHARDS });
  const member = driver.send('join', { name });
  const granted = ({ names }: { names: string[] }) => names.filter((it) => it === 'granted').length;
  await eventually(() => granted(member) >= SHARDS);
  const rival = await stage.tcp.api.stream(`/v1/groups/${name}/join`);
  await eventually(() => granted(rival) >= SHARDS / 2);
  await driver.call('cancel', { target: member.id });
  await member.next('done');
  expect(granted(member)).toBe(SHARDS);
  expect(member.events.filter(({ code }) => code === 'lost')).toEqual([]);
  await driver.child.kill();
}
