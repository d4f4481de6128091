export const ms = (value: number) => `${value.toFixed(0)} ms`;

export interface Figure {
  measure: string;
  value: number;
  unit: string;
  /** What it was measured against in the same run. */
  basis: string;
  target?: { atMost?: number; atLeast?: number };
}

function verdictOn(value: number, { atMost, atLeast }: Figure["target"] = {}): string {
  const outcome = (met: boolean) => (met ? "met" : "MISSED");
  if (atMost !== undefined) return `at most ${atMost}: ${outcome(value <= atMost)}`;
  return atLeast === undefined ? "" : `at least ${atLeast}: ${outcome(value >= atLeast)}`;
}

export function report({ measure, value, unit, basis, target }: Figure): void {
  const verdict = verdictOn(value, target);
  console.log(`${measure.padEnd(44)} ${`${value.toFixed(2)} ${unit}`.padEnd(15)} ${verdict.padEnd(20)} ${basis}`);
}
