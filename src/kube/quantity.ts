const QUANTITY = /^([-+]?(?:\d+\.?\d*|\.\d+))(?:([numkMGTPE]?)|([KMGTPE])i|[eE]([-+]?\d+))$/;

/** The size of a Kubernetes quantity, such as `96Mi` or `10m`. It is `NaN` for any other text. */
export function sizeOf(quantity: unknown = 0): number {
  const [, digits, decimal, binary, exponent] = QUANTITY.exec(String(quantity)) ?? [];
  if (binary) return Number(digits) * 1024 ** ('KMGTPE'.indexOf(binary) + 1);
  return Number(`${digits}e${exponent ?? 3 * ('num kMGTPE'.indexOf(decimal || ' ') - 3)}`);
}
