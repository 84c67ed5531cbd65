import type { LockError } from '../../protocol/errors.ts';
import type { DataPatch } from '../../protocol/wire.ts';

interface PendingPatch {
  readonly patch: DataPatch;
  /** The first beat that was sent with it. Every later beat is sent with it too. */
  firstBeat?: number;
  /** It was left for another writer, who may still apply it. */
  carried?: boolean;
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

  sending(beat: number, how: 'written' | 'carried'): void {
    for (const patch of this.pending) {
      patch.firstBeat ??= beat;
      patch.carried ||= how === 'carried';
    }
  }

  landed(beat: number): void {
    for (const patch of this.pending) if (beat >= (patch.firstBeat ?? Infinity)) patch.settle();
  }

  /** `error` is a function, because making an error is costly and most claims have no patch. */
  fail(error: () => LockError): void {
    for (const patch of this.pending) patch.settle(error());
  }
}
