export interface Timer {
  cancel(): void;
}

export interface Clock {
  /** Monotonic milliseconds. Every decision rests on this clock alone. */
  now(): number;
  /** Milliseconds since 1970, only for the timestamps that people and client-go read. */
  wallMs(): number;
  /** May fire late, or a little early: a callback checks `now()` before it acts. */
  after(delayMs: number, callback: () => void): Timer;
  /** Calls back without delay, but only after the input that has already arrived is handled. */
  defer(callback: () => void): void;
}

export interface Random {
  /** Uniform in [0, 1). */
  fraction(): number;
  /** An id that no other process will draw, safe in a URL. */
  id(): string;
}
