import { types } from "node:util";
import { sumTerms } from "./duration.js";
import { usageError } from "./errors.js";

/** The last that a `Date` can hold. */
export const LATEST_DATE_MS = 8.64e15;

const DATE = /^(\d{4}-\d\d-\d\d)(?:[t ](\d\d:\d\d(?::\d\d(?:\.\d+)?)?)(z|[+-]\d\d:\d\d)?)?$/;
const DAYS_AGO: Record<string, number> = { today: 0, yesterday: 1 };

/**
 * A time as people type it: how long ago, `today`, `yesterday`, or a date, which is local unless it names a zone.
 * @param name The option that the value came from, for the error message.
 */
export function parseMoment(value: Date | string, name: string, nowMs: number): number {
  const ms = types.isDate(value) ? value.getTime() : parseText(String(value).trim().toLowerCase(), nowMs);
  if (!Number.isNaN(ms)) return Math.max(0, ms);
  const fix = "Write how long ago, such as 12h or 7d; a date, such as 2026-01-05 or '2026-01-05 09:00'; or yesterday.";
  throw usageError(`${name} is "${value}", which is not a time`, fix);
}

function parseText(text: string, nowMs: number): number {
  if (Object.hasOwn(DAYS_AGO, text)) {
    const now = new Date(nowMs);
    return new Date(now.getFullYear(), now.getMonth(), now.getDate() - (DAYS_AGO[text] as number)).getTime();
  }
  const [, day, time = "00:00", zone = ""] = DATE.exec(text) ?? [];
  if (day === undefined) return nowMs - sumTerms(text.replace(/ ago$/, ""));
  // Date takes 30 February for 2 March.
  const exists = new Date(day).getUTCDate() === Number(day.slice(-2));
  return exists ? Date.parse(`${day}T${time}${zone.toUpperCase()}`) : Number.NaN;
}

/** Nothing for a time that is absent or 0. */
export function isoTime(ms: number | undefined): string | undefined {
  return ms ? new Date(ms).toISOString() : undefined;
}

/** In local time, to the second: `2026-01-05 09:00:00`. */
export function formatMoment(iso: string): string {
  const time = new Date(iso);
  return new Date(time.getTime() - time.getTimezoneOffset() * 60_000).toISOString().slice(0, 19).replace("T", " ");
}
