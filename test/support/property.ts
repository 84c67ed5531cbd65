import * as fc from 'fast-check';

// A fixed seed makes each run the same. PROPERTY_SEED and PROPERTY_RUNS look further.
fc.configureGlobal({
  seed: Number(process.env.PROPERTY_SEED ?? 1),
  numRuns: Number(process.env.PROPERTY_RUNS ?? 100),
});

/** Any well-formed text, with characters of one to four bytes and those that JSON escapes. */
export function anyText(maxLength = 12) {
  const awkward = fc.constantFrom('\n', '"', '\\', '\0', 'é', '€', '🔒', '\u2028', '\ufeff');
  const unit = fc.oneof(fc.string({ unit: 'binary', minLength: 1, maxLength: 1 }), awkward);
  return fc.oneof(fc.string({ maxLength }), fc.string({ unit, maxLength }));
}

export { fc };
