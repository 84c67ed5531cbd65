package dev.leasehold;

import java.io.InterruptedIOException;
import java.nio.channels.ClosedByInterruptException;

/**
 * How work ended.
 *
 * @param stopped whether it had been told to stop
 * @param failure what it threw, unless that was only its way of stopping
 */
record Outcome(boolean stopped, Throwable failure) {
  /** Runs the work on this thread, which is interrupted if the work should stop meanwhile. */
  static <W extends Window> Outcome of(Work<W> work, W hold) {
    Thread[] working = {Thread.currentThread()};
    hold.onStop(why -> {
      synchronized (working) {
        if (working[0] != null) {
          working[0].interrupt();
        }
      }
    });
    try {
      work.run(hold);
      return new Outcome(hold.shouldStop(), null);
    } catch (Throwable thrown) {
      boolean stopped = hold.shouldStop();
      return new Outcome(stopped, stopped && isStopping(thrown, hold) ? null : thrown);
    } finally {
      synchronized (working) {
        working[0] = null;
      }
      Thread.interrupted();
    }
  }

  /**
   * Runs the work on a new thread, and returns only once it has ended. An interrupt cancels the
   * work, and is kept for the caller.
   */
  static Outcome onNewThread(Work<Hold> work, Hold hold) {
    Outcome[] outcome = {new Outcome(true, null)};
    Thread worker = Threads.start("leader of " + hold.lock(), () -> outcome[0] = of(work, hold));
    try {
      worker.join();
    } catch (InterruptedException cancelled) {
      Thread.currentThread().interrupt();
      hold.cancel();
      Threads.awaitEnd(worker);
    }
    return outcome[0];
  }

  private static boolean isStopping(Throwable thrown, Window hold) {
    return thrown instanceof InterruptedException || thrown instanceof InterruptedIOException
        || thrown instanceof ClosedByInterruptException || thrown == hold.stopReason().get();
  }
}
