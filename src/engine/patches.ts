import type { LockError } from '../protocol/errors.ts';
import type { DataPatch } from '../protocol/wire.ts';

interface PendingPatch {
  readonly patch: DataPatch;
  /** The first beat that carried it. Every later one does too. */
  firstBeat?: number;
  readonly settle: (error?: LockError) => void;
}

/** One holder's changes of data that no copy of the record has shown yet. */
export class Patches {
  readonly pending = new Set<PendingPatch>();

  /** Resolves once it has landed. */
  add(patch: DataPatch): Promise<void> {
    return new Promise((resolve, reject) => {
      const entry: PendingPatch = {
        patch,
        settle: (error) => {
          this.pending.delete(entry);
          if (error) reject(error);
          else resolve();
        },
      };
      this.pending.add(entry);
    });
  }

  sending(beat: number): void {
    for (const patch of this.pending) patch.firstBeat ??= beat;
  }

  landed(beat: number): void {
    for (const patch of this.pending) if (beat >= (patch.firstBeat ?? Infinity)) patch.settle();
  }

  /** `error` is a function because most claims have no patch, and an error's stack is costly. */
  fail(error: () => LockError): void {
    for (const patch of this.pending) patch.settle(error());
  }
}
