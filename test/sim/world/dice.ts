import type { Random } from '../../../src/engine/clock.ts';

/** The only source of chance in a run: a Weyl sequence through a 32-bit mixer. */
export class Dice implements Random {
  #state: number;
  #ids = 0;

  constructor(seed: number) {
    this.#state = mix(seed);
  }

  fraction(): number {
    this.#state = (this.#state + 0x9e3779b9) | 0;
    return mix(this.#state) / 2 ** 32;
  }

  id(): string {
    return `i${++this.#ids}`;
  }

  chance(probability: number): boolean {
    return this.fraction() < probability;
  }

  between(low: number, high: number): number {
    return low + (high - low) * this.fraction();
  }

  pick<T>(choices: readonly T[]): T {
    return choices[Math.floor(this.fraction() * choices.length)]!;
  }
}

function mix(value: number): number {
  value = Math.imul(value ^ (value >>> 16), 0x85ebca6b);
  value = Math.imul(value ^ (value >>> 13), 0xc2b2ae35);
  return (value ^ (value >>> 16)) >>> 0;
}
