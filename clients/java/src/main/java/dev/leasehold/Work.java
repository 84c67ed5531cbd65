package dev.leasehold;

/**
 * What a leader does for a term, or a member for a shard. It runs on a thread of its own, which is
 * interrupted when the work should stop.
 *
 * @param <W> a {@link Hold} or a {@link Shard}
 */
@FunctionalInterface
public interface Work<W extends Window> {
  /** Does the work. It must have stopped altogether when it returns. */
  void run(W hold) throws Exception;
}
