import { LockError } from '../protocol/errors.ts';
import { POLL_WINDOW_MS } from '../protocol/limits.ts';
import type { ElectionInfo } from '../protocol/wire.ts';
import type { Terms } from './ask.ts';
import { type Campaigner, Candidacy } from './candidacy.ts';
import type { Connection } from './request.ts';
import type { Requests } from './requests.ts';
import { shuttingDown } from './session.ts';
import { electionInfo, unknownElection } from './views.ts';
import type { Surroundings } from './wait.ts';

/** A poll is answered `stale` rather than late. */
const POLL_PATIENCE_MS = 800;

/** One participant's candidacies, at most one for each name. */
export class Elections {
  readonly candidacies = new Map<string, Candidacy>();
  readonly #surroundings: Surroundings;
  readonly #requests: Requests;

  constructor(surroundings: Surroundings, requests: Requests) {
    this.#surroundings = surroundings;
    this.#requests = requests;
  }

  /** Throws `busy` if there is a candidacy already, unless this repeats its `requestId`. */
  campaign(name: string, terms: Terms, campaigner: Campaigner): Connection {
    if (this.#requests.draining) throw shuttingDown();
    const standing = campaigner.kind === 'standing';
    let candidacy = this.candidacies.get(name);
    if (!candidacy) {
      candidacy = new Candidacy(this.#surroundings, this.#requests, { name, terms, standing }, () =>
        this.candidacies.delete(name),
      );
      this.candidacies.set(name, candidacy);
    } else if (
      terms.requestId === undefined ||
      terms.requestId !== candidacy.terms.requestId ||
      standing !== candidacy.standing
    ) {
      const detail = `This sidecar is a candidate for "${name}" already. Leave that election first.`;
      throw new LockError('busy', detail, { holders: [] });
    } else if (standing) {
      return { close: () => undefined, cut: () => undefined };
    }
    return candidacy.join(campaigner, terms.waitSeconds);
  }

  async leave(name: string): Promise<void> {
    await this.candidacies.get(name)?.leave();
  }

  /** By the clock at this moment. Unlike `poll`, it gives the caller no window. */
  leads(name: string): boolean {
    return this.candidacies.get(name)?.hold !== undefined;
  }

  /** Who leads. If it is this participant, the answer is a window of at most two seconds. */
  async poll(name: string): Promise<ElectionInfo> {
    const { context, sessions } = this.#surroundings;
    const session = sessions.lock(name);
    session.follow();
    if (!this.leads(name) && (!session.fresh || session.refusal)) {
      try {
        await session.confirm(POLL_PATIENCE_MS);
      } catch (error) {
        if (!(error instanceof LockError) || error.code !== 'unavailable') throw error;
        if (!this.leads(name)) return unknownElection(name);
      }
    }
    const lent = this.candidacies.get(name)?.hold?.lend(context.clock.now(), POLL_WINDOW_MS);
    if (!lent && session.refusal?.code === 'not-declared') throw session.refusal;
    return electionInfo(context, session, lent);
  }

  review(): void {
    for (const candidacy of this.candidacies.values()) candidacy.review();
  }
}
