import { median, percentile } from './samples.ts';

export interface Series {
  readonly name: string;
  readonly unit: string;
  readonly samples: readonly number[];
}

export type Target = { readonly atMost: number } | { readonly atLeast: number };

export function figure(value: number): string {
  return value.toLocaleString('en', { maximumSignificantDigits: value >= 1000 ? 4 : 3 });
}

function ratioText(ratio: number): string {
  return ratio > 0 && ratio <= 0.1 ? `1/${figure(1 / ratio)}` : figure(ratio);
}

function describe({ unit, samples }: Series): string {
  const middle = `${figure(median(samples))} ${unit}`;
  if (samples.length === 1) return middle;
  return `${middle} (p99 ${figure(percentile(samples, 0.99))}, n=${samples.length})`;
}

export function progress(text: string): void {
  console.error(`[${Math.round(performance.now() / 1000)} s] ${text}`);
}

/** Prints results as they come, and counts the targets that were missed. */
export class Report {
  readonly series = new Map<string, Series>();
  missed = 0;

  show(series: Series): void {
    this.series.set(series.name, series);
    console.log(`${series.name}: ${describe(series)}`);
  }

  /** Shows `series` with the ratio of its median to the baseline's. */
  compare(series: Series, baseline: Series, target?: Target): void {
    if (this.series.get(series.name) !== series) this.show(series);
    this.series.set(baseline.name, baseline);
    const ratio = median(series.samples) / median(baseline.samples);
    let verdict = '';
    if (target) {
      const met = 'atMost' in target ? ratio <= target.atMost : ratio >= target.atLeast;
      const bound =
        'atMost' in target
          ? `at most ${ratioText(target.atMost)}`
          : `at least ${ratioText(target.atLeast)}`;
      if (!met) this.missed += 1;
      verdict = `; target ${bound}: ${met ? 'met' : 'MISSED'}`;
    }
    console.log(`    ${ratioText(ratio)} of ${baseline.name}, ${describe(baseline)}${verdict}`);
  }

  /** Shows figures that were taken together, at one size. */
  row(name: string, figures: Record<string, number>): void {
    const cells = Object.entries(figures).map(([label, value]) => `${figure(value)} ${label}`);
    console.log(`${name}: ${cells.join(', ')}`);
  }
}
