import { usageError } from "../common/errors.js";
import { parseMoment } from "../common/moment.js";
import { requireUid } from "../host/users.js";
import type { Period } from "./types.js";

export interface Span {
  sinceMs: number;
  untilMs: number;
}

export function spanOf({ since, until }: Period, nowMs: number, usualMs = nowMs): Span {
  const untilMs = until === undefined ? nowMs : parseMoment(until, "until", nowMs);
  const sinceMs = since === undefined ? Math.max(0, untilMs - usualMs) : parseMoment(since, "since", nowMs);
  if (sinceMs <= untilMs) return { sinceMs, untilMs };
  throw usageError("the period ends before it begins", "Give a --since that is in the past, and before --until.");
}

/** Which uids a typed name, a uid or `all` stands for. */
export function usersNamed(typed: string): (uid: number) => boolean {
  if (typed.trim().toLowerCase() === "all") return () => true;
  const wanted = requireUid(typed);
  return (uid) => uid === wanted;
}
