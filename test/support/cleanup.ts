import { mkdtempSync } from 'node:fs';
import { rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';

const pending: (() => unknown)[] = [];

/** Runs `step` when the test file ends, before the steps that were added earlier. */
export function onCleanUp(step: () => unknown) {
  pending.push(step);
}

/** vitest calls it after each file. A program that uses test/support calls it itself. */
export async function cleanUp() {
  const errors: unknown[] = [];
  for (let step = pending.pop(); step; step = pending.pop()) {
    try {
      await step();
    } catch (error) {
      errors.push(error);
    }
  }
  if (errors.length > 0) throw new AggregateError(errors, 'clean-up failed');
}

export function temporaryDirectory() {
  const directory = mkdtempSync(join(tmpdir(), 'leasehold-test-'));
  onCleanUp(() => rm(directory, { recursive: true, force: true }));
  return directory;
}
