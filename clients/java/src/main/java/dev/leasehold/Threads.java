package dev.leasehold;

import java.util.concurrent.Executor;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.ScheduledThreadPoolExecutor;
import java.util.concurrent.TimeUnit;

/** The client's own threads. None is shared with the app, and none keeps the JVM alive. */
final class Threads {
  /** How long lead and join wait after a failure. */
  static final long RETRY_MS = 1000;

  /** It runs none of the app's code, so the app can't hold it up. */
  private static final ScheduledThreadPoolExecutor TIMER = oneThread("timer");
  /** Starting a thread is slow on a busy machine, too slow for the timer or a stream's reader. */
  private static final Executor STARTER = oneThread("starter");
  private static final Executor LISTENERS =
      Executors.newCachedThreadPool(task -> daemon("listener", task));

  private Threads() {
  }

  static Future<?> at(long nanoTime, Runnable task) {
    return TIMER.schedule(task, nanoTime - System.nanoTime(), TimeUnit.NANOSECONDS);
  }

  /** Returns at once. The task may block, and holds up no other. */
  static void soon(Runnable task) {
    STARTER.execute(() -> LISTENERS.execute(task));
  }

  static Thread start(String name, Runnable task) {
    Thread thread = daemon(name, task);
    thread.start();
    return thread;
  }

  /** Waits for the thread to end, and keeps an interrupt for later. */
  static void awaitEnd(Thread thread) {
    boolean interrupted = false;
    while (thread.isAlive()) {
      try {
        thread.join();
      } catch (InterruptedException later) {
        interrupted = true;
      }
    }
    if (interrupted) {
      Thread.currentThread().interrupt();
    }
  }

  private static ScheduledThreadPoolExecutor oneThread(String name) {
    ScheduledThreadPoolExecutor executor =
        new ScheduledThreadPoolExecutor(1, task -> daemon(name, task));
    executor.setRemoveOnCancelPolicy(true);
    executor.setKeepAliveTime(1, TimeUnit.MINUTES);
    executor.allowCoreThreadTimeOut(true);
    return executor;
  }

  private static Thread daemon(String name, Runnable task) {
    Thread thread = new Thread(task, "leasehold " + name);
    thread.setDaemon(true);
    return thread;
  }
}
