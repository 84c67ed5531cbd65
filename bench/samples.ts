/** The value that `fraction` of the samples don't exceed. */
export function percentile(samples: readonly number[], fraction: number): number {
  const value = samples.toSorted((a, b) => a - b)[Math.ceil(fraction * samples.length) - 1];
  if (value === undefined) throw new Error('nothing was measured');
  return value;
}

export function median(samples: readonly number[]): number {
  return percentile(samples, 0.5);
}

export function times<T>(count: number, make: (index: number) => T): T[] {
  return Array.from({ length: count }, (_, index) => make(index));
}

export async function elapsedMs(action: () => Promise<unknown>): Promise<number> {
  const startedAt = performance.now();
  await action();
  return performance.now() - startedAt;
}

/** Takes one sample of each in turn, so that all see the same noise. */
export async function interleave<Name extends string>(
  rounds: { readonly warmUp: number; readonly kept: number },
  measures: Record<Name, () => Promise<number>>,
): Promise<Record<Name, number[]>> {
  const names = Object.keys(measures) as Name[];
  const samples = Object.fromEntries(names.map((name) => [name, [] as number[]]));
  for (let round = -rounds.warmUp; round < rounds.kept; round++) {
    for (const name of names) {
      const sample = await measures[name]();
      if (round >= 0) samples[name]?.push(sample);
    }
  }
  return samples as Record<Name, number[]>;
}

/** Runs `count` jobs, `width` at a time. */
export async function inParallel(
  count: number,
  width: number,
  job: (index: number) => Promise<unknown>,
): Promise<void> {
  let next = 0;
  const work = async (): Promise<void> => {
    while (next < count) await job(next++);
  };
  await Promise.all(times(width, work));
}

/** Runs each worker in a loop, and gives the cycles a second that all finished within the time. */
export async function rate(
  durationMs: number,
  workers: readonly (() => Promise<unknown>)[],
): Promise<number> {
  const endsAt = performance.now() + durationMs;
  let cycles = 0;
  const loop = async (worker: () => Promise<unknown>): Promise<void> => {
    while (performance.now() < endsAt) {
      await worker();
      if (performance.now() <= endsAt) cycles += 1;
    }
  };
  await Promise.all(workers.map(loop));
  return (1000 * cycles) / durationMs;
}
