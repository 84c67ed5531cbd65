// The parts of what a step decides. `step.ts` puts them together.
import type { LockDocument } from '../../lock/document.ts';
import type { LockRecord } from '../../lock/record.ts';
import type { LockError } from '../../protocol/errors.ts';
import type { PromiseRequest } from '../liveness/promises.ts';
import type { EngineEvent } from '../context.ts';
import type { Signed } from '../peers.ts';
import type { Annotation, Present } from '../store.ts';

/** Stands for a caller who waits for an answer. Only the runtime calls it, after the step. */
export type Asker = (error?: LockError) => void;

export type Write = { readonly timeoutMs: number } & (
  | { readonly kind: 'create'; readonly document?: LockDocument }
  | { readonly kind: 'replace'; readonly base: Present; readonly document: LockDocument }
  | { readonly kind: 'annotate'; readonly base: Present; readonly annotation: Annotation }
);

export interface Message<Claim> {
  readonly address: string;
  readonly signed: Signed;
  readonly timeoutMs: number;
  /** If it asks for a promise, the reply comes back as an event, with these. */
  readonly asks?: { readonly claim: Claim; readonly request: PromiseRequest };
}

export type News = 'queued' | 'granted' | 'renewed' | 'yield' | 'shards' | 'min-hold' | 'ended';

export type Notice<Claim> =
  | { readonly kind: 'claim'; readonly claim: Claim; readonly news: News }
  | { readonly kind: 'answer'; readonly asker: Asker; readonly error: LockError | undefined }
  /** A new copy has arrived, for those who observe the record. */
  | { readonly kind: 'record'; readonly record: LockRecord | undefined }
  /** For logs and metrics. */
  | { readonly kind: 'report'; readonly event: EngineEvent };

/** Asks for a step: at once, or `soon` for a change that may come by the thousand, and can wait. */
export type Wake = (when?: 'soon') => void;

/** Gathers the messages and notices of the next step. */
export class Outbox<Claim = unknown> {
  readonly messages: Message<Claim>[] = [];
  readonly notices: Notice<Claim>[] = [];
  /** An app changes its claim between steps, since it must see the change at once. */
  readonly wake: Wake;

  constructor(wake: Wake) {
    this.wake = wake;
  }

  tell(claim: Claim, news: News, when?: 'soon'): void {
    this.notices.push({ kind: 'claim', claim, news });
    this.wake(when);
  }

  answer(asker: Asker, error?: LockError): void {
    this.notices.push({ kind: 'answer', asker, error });
  }

  report(event: EngineEvent): void {
    this.notices.push({ kind: 'report', event });
  }
}
