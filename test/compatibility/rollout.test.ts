import { afterAll, beforeAll, describe, test } from 'vitest';
import { cleanUp } from '../support/index.ts';
import { releases, today } from './builds.ts';
import { Fleet } from './fleet.ts';
import { scenarios } from './scenarios/index.ts';

const PODS = 3;

describe.each(releases)('through a rollout from $name and a rollback', (release) => {
  const all = scenarios();
  const fleet = new Fleet(release, all);

  // The scenarios share one rollout, and each test reports how one of them fared.
  beforeAll(async () => {
    await fleet.start(PODS);
    for (const build of [today, release]) {
      // The operator goes first both times, so each operator meets the other build's sidecars.
      await fleet.step(`the change of the CRD and the operator to ${build.name}`, async () => {
        await fleet.applyCrds(build);
        await fleet.replaceOperator(build);
      });
      for (let index = 0; index < PODS; index++) {
        await fleet.step(`the change of pod ${index} to ${build.name}`, () =>
          fleet.replacePod(index, build),
        );
      }
    }
    await fleet.finish();
  });
  afterAll(cleanUp);

  for (const scenario of all) {
    test(scenario.title, () => {
      const failure = fleet.failures.get(scenario);
      if (failure) throw failure;
    });
  }
});
