import type { Target } from '../../../src/engine/requests/ask.ts';
import type { Connection, RequestEvent } from '../../../src/engine/requests/request.ts';
import type { LockError } from '../../../src/protocol/errors.ts';
import { POLL_WINDOW_MS } from '../../../src/protocol/limits.ts';
import type { ElectionInfo, LockInfo } from '../../../src/protocol/wire.ts';
import type { Belief } from '../checks/windows.ts';
import type { App } from './app.ts';
import { Holding } from './holding.ts';

function candidate(app: App, name: string) {
  const { dice, plan } = app.pod.world;
  const asking = app.asking([{ name, mode: 'exclusive' }], { plain: false });
  const terms = { value: asking.label, priority: asking.priority };
  return { asking, terms, stayMs: dice.between(0.2, 3) * plan.unitMs };
}

/** A candidate with an open stream, which now and then resigns, or comes back on another stream. */
export function campaign(app: App, name: string, then: () => void): void {
  const { engine, host, world } = app.pod;
  const { timeline, dice, plan } = world;
  const { asking, terms, stayMs } = candidate(app, name);
  const { label } = asking;
  const seconds = () => dice.between(0.05, plan.unitMs / 1000);
  const waitSeconds = dice.chance(0.2) ? seconds() : undefined;
  const ttlSeconds = dice.chance(plan.odds.ttl) ? 0.5 + seconds() : undefined;
  let connection: Connection | undefined;
  let holding: Holding | undefined;
  let streams = 0;
  let open = true;
  const finish = () => {
    if (open) then();
    open = false;
  };
  const resign = (held: Holding) => {
    if (!open || held !== holding) return;
    held.giveUp('release');
    engine.release(held.id).catch(() => undefined);
  };
  const hear = (event: RequestEvent, sentAt: number) => {
    if (!open) timeline.fail('honesty', `${label} heard ${event.event} after its last event`);
    if (holding) {
      const held = holding;
      if (event.event === 'lost' || event.event === 'released') holding = undefined;
      held.hear(event, sentAt);
    } else if (event.event === 'granted') {
      const held = (holding = new Holding(app.pod, asking, event, ttlSeconds));
      held.believe(event, sentAt);
      timeline.count('outcome: elected');
      if (dice.chance(0.4)) host.after(app.workMs(), () => resign(held));
    } else if (event.event === 'refused') {
      world.answers.refused(asking, event.error);
    }
  };
  const connect = () => {
    if (!open || app.pod.causes.has('shutdown')) return finish();
    const stream = ++streams;
    const receivedAt = host.now();
    const listener = (event: RequestEvent, last: boolean) => {
      if (stream !== streams) return;
      hear(event, receivedAt);
      if (last) finish();
    };
    const old = connection;
    const all = { ...terms, waitSeconds, ttlSeconds, requestId: label };
    app.attempt(() => {
      connection = engine.elections.campaign(name, all, { kind: 'stream', receivedAt, listener });
    }, finish);
    old?.close();
  };
  connect();
  if (dice.chance(plan.odds.requestId)) {
    host.after(dice.between(0, stayMs), () => app.pod.causes.has('shutdown') || connect());
  }
  host.after(stayMs, () => {
    if (!open) return;
    timeline.trace?.(label, 'closes its campaign');
    holding?.giveUp('close');
    finish();
    connection?.close();
    world.answers.leavesNothing(asking, timeline.now + plan.longestMs);
  });
}

/** A candidate with no connection, whose app polls. */
export function stand(app: App, name: string, then: () => void): void {
  const { engine, host, world } = app.pod;
  const { timeline, dice, plan, windows, answers } = world;
  const { asking, terms, stayMs } = candidate(app, name);
  const beliefs = new Map<string, Belief>();
  let open = true;
  const finish = () => {
    if (open) then();
    open = false;
  };
  const hear = ({ isLeader, token, validForMs, stale, leader }: ElectionInfo) => {
    timeline.count(`outcome: polled ${isLeader ? 'itself' : stale ? 'stale' : 'another'}`);
    if (stale && leader !== null) timeline.fail('honesty', 'a stale view names a leader');
    if (!open || !isLeader) return;
    if (validForMs > POLL_WINDOW_MS) timeline.fail('honesty', 'a polled window is too long');
    const belief = beliefs.get(token!) ?? windows.begin(asking, [token!]);
    const until = timeline.now + validForMs / host.rate;
    beliefs.set(token!, belief);
    timeline.trace?.(asking.label, `polls: leads #${token} until ${(until / 1000).toFixed(3)}`);
    windows.extend(belief, until);
  };
  const poll = () => {
    if (!open) return;
    const answered = answers.expect(host, `a poll of ${asking.label}`);
    void engine.elections
      .poll(name)
      .then(hear, (error: LockError) => answers.refused(asking, error))
      .finally(() => (answered(), host.after(dice.between(0.1, 0.5) * plan.unitMs, poll)));
  };
  const listener = (_event: RequestEvent, last: boolean) => {
    if (last) finish();
  };
  app.attempt(() => {
    engine.elections.campaign(name, terms, { kind: 'standing', receivedAt: host.now(), listener });
  }, finish);
  poll();
  host.after(stayMs, () => {
    if (!open) return;
    timeline.trace?.(asking.label, 'leaves the election');
    for (const belief of beliefs.values()) windows.giveUp(belief, true);
    void engine.elections.leave(name).then(answers.expect(host, `${asking.label}'s leaving`));
  });
}

/** An onlooker, who must see the data change in order. */
export function observe(app: App, target: Target, then: () => void): void {
  const { engine, host, world } = app.pod;
  const { timeline, dice, plan, history, answers } = world;
  const asking = app.asking([target], { plain: false });
  const answered = answers.expect(host, `the observer ${asking.label}`);
  let seenFrom = 0;
  let newest: LockInfo;
  const listener = (info: LockInfo) => {
    newest = info;
    const text = JSON.stringify(info.data);
    if (text === '{}') return;
    const life = history.of(target).flatMap((record) => record.data.get(text) ?? [])[0];
    if (!life || life.from < seenFrom) timeline.fail('data', `${asking.label} saw ${text} late`);
    if (seenFrom > 0) timeline.count('outcome: an observer saw data');
    seenFrom = life?.from ?? 0;
  };
  void engine
    .observe(target, listener)
    .then(
      (stop) =>
        host.after(
          dice.between(0, plan.unitMs),
          () => (answers.isCurrent(asking, newest), stop(), then()),
        ),
      (error: LockError) => (answers.refused(asking, error), then()),
    )
    .finally(answered);
}
