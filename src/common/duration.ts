import { usageError } from "./errors.js";

/** Milliseconds, or text such as `"90s"`, `"30m"` or `"1h30m"`. */
export type Duration = number | string;

export const DAY_MS = 86_400_000;

const UNIT_MS = { w: 7 * DAY_MS, d: DAY_MS, h: 3_600_000, m: 60_000, s: 1000, ms: 1 } as const;
const UNIT_WORDS = "ms|w(?:eeks?)?|d(?:ays?)?|h(?:ours?|rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?";
const TERM = new RegExp(`(\\d+(?:\\.\\d+)?) *(${UNIT_WORDS}) *`, "gy");

/** Node's timers overflow a little beyond this. */
export const LONGEST_DAYS = 24;

/** @param name The option that the value came from, for the error message. */
export function parseDuration(value: Duration, name: string): number {
  const ms = typeof value === "string" ? sumTerms(value.trim().toLowerCase()) : value;
  if (!Number.isFinite(ms) || ms < 0) {
    throw usageError(`${name} is "${value}", which is not a duration`, "Write it with a unit: 90s, 30m, 2h or 1h30m.");
  }
  if (ms > LONGEST_DAYS * UNIT_MS.d) {
    throw usageError(`${name} is "${value}", which is too long`, `Give ${LONGEST_DAYS}d or less.`);
  }
  return Math.round(ms);
}

/** NaN unless all of the text is a duration, in lower case. */
export function sumTerms(text: string): number {
  if (text === "0") return 0;
  let total = 0;
  let consumed = 0;
  for (const [term, amount, word = ""] of text.matchAll(TERM)) {
    total += Number(amount) * UNIT_MS[(word === "ms" ? word : word[0]) as keyof typeof UNIT_MS];
    consumed += term.length;
  }
  return consumed > 0 && consumed === text.length ? total : Number.NaN;
}

/** The two largest units, as in `45s`, `3m20s` or `2d4h`. */
export function formatDuration(ms: number): string {
  if (ms > 0 && ms < 1000) return `${Math.round(ms)}ms`;
  let rest = Math.max(0, Math.round(ms / 1000)) * 1000;
  const terms = (["d", "h", "m", "s"] as const).map((unit) => {
    const amount = Math.floor(rest / UNIT_MS[unit]);
    rest -= amount * UNIT_MS[unit];
    return amount > 0 ? `${amount}${unit}` : "";
  });
  const first = terms.findIndex(Boolean);
  return first < 0 ? "0s" : terms.slice(first, first + 2).join("");
}
