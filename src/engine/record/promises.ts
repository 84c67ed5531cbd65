import type { Entry, PeerRef, Renewal } from '../../lock/record.ts';
import { MAX_WITNESSES } from '../../lock/witnessing.ts';
import type { Reason } from '../../protocol/wire.ts';
import type { Context } from '../context.ts';
import { type PeerMessage, type Peers, type Signed, parseMessage, seal } from '../peers.ts';

/** A sidecar that a holder asks for promises. */
export interface Asked {
  readonly incarnation: string;
  readonly identity: string;
  readonly peer: PeerRef;
  readonly firstAskedAt: number;
  lastAskedAt: number;
  /** When the holder sent the newest request that this sidecar answered with a promise. */
  promisedAt: number;
  resigned: boolean;
}

/** A fresh beat, which another sidecar lets the holder write into that sidecar's entry. */
export interface Offer {
  readonly incarnation: string;
  readonly renewal: Renewal;
  /** When the holder sent the request that it answers. */
  readonly askedAt: number;
}

/** Which hold a message is about. */
export type Subject = Pick<PeerMessage, 'lock' | 'uid' | 'entry' | 'version'>;

/** Asks other sidecars for promises on behalf of one hold, and keeps what they have answered. */
export class Promises {
  /** By incarnation. */
  readonly asked = new Map<string, Asked>();
  /** Why a witness says that the hold must yield. */
  demand: Reason | undefined;
  readonly #context: Context;
  readonly #peers: Peers;
  readonly #onAnswer: () => void;
  #counter = 0;
  /** The last few, the newest last. */
  #offers: Offer[] = [];

  constructor(context: Context, peers: Peers, onAnswer: () => void) {
    this.#context = context;
    this.#peers = peers;
    this.#onAnswer = onAnswer;
  }

  /** The `asked` of rule 1. The promise of a witness that has resigned never runs out. */
  readonly askedAt = (incarnation: string): number => {
    const asked = this.asked.get(incarnation);
    return asked?.resigned ? Infinity : (asked?.promisedAt ?? -Infinity);
  };

  /** The beats that were offered in answer to requests since `since`. */
  offersSince(since: number): Offer[] {
    return this.#offers.filter(({ askedAt }) => askedAt >= since);
  }

  add({ incarnation, identity }: Entry, peer: PeerRef, now: number): Asked {
    const times = { firstAskedAt: now, lastAskedAt: -Infinity, promisedAt: -Infinity };
    const asked = { incarnation, identity, peer, ...times, resigned: false };
    this.asked.set(incarnation, asked);
    return asked;
  }

  async ask(asked: Asked, subject: Subject, timeoutMs: number): Promise<void> {
    const counter = ++this.#counter;
    const askedAt = (asked.lastAskedAt = this.#context.clock.now());
    const request = { ...subject, kind: 'request', witness: asked.incarnation, counter } as const;
    const signed = await this.#peers.send(
      asked.peer.address,
      seal(this.#peers, request),
      timeoutMs,
    );
    const parsed = signed && parseMessage(signed);
    const reply = parsed?.counter === counter && signed && this.#authentic(parsed, signed, subject);
    const kind = reply && parsed.witness === asked.incarnation ? parsed.kind : undefined;
    if (kind === 'promise') {
      asked.promisedAt = Math.max(asked.promisedAt, askedAt);
      const renewal = parsed?.offer && { id: parsed.offer.id, beat: parsed.offer.beat, data: [] };
      const offer = renewal && { incarnation: asked.incarnation, renewal, askedAt };
      if (offer) this.#offers = [...this.#offers, offer].slice(-MAX_WITNESSES);
    }
    if (kind === 'refusal') this.demand ??= parsed?.reason;
    if (kind === 'resignation') asked.resigned = true;
    const result = kind === 'promise' ? 'promised' : kind ? 'refused' : 'unanswered';
    this.#context.emit({ type: 'peer-request', lock: subject.lock, result });
    if (kind) this.#onAnswer();
  }

  /** Takes a resignation that a witness sent of its own accord. Hearing it twice does no harm. */
  receive(message: PeerMessage, signed: Signed, subject: Subject): void {
    const asked = this.asked.get(message.witness);
    if (!asked || asked.resigned || !this.#authentic(message, signed, subject)) return;
    asked.resigned = true;
    this.#onAnswer();
  }

  #authentic(message: PeerMessage, signed: Signed, { uid, entry }: Subject): boolean {
    const key = this.asked.get(message.witness)?.peer.key;
    if (key === undefined || message.uid !== uid || message.entry !== entry) return false;
    return this.#peers.verify(key, signed);
  }
}
