import { formatDuration, parseDuration } from "../common/duration.js";
import { ChipmuxError, toChipmuxError, usageError } from "../common/errors.js";
import { listChoices, truncate } from "../common/text.js";
import type { Machine } from "../host/machine.js";
import { DEFAULT_GRACE_MS } from "../host/signals.js";
import { userName } from "../host/users.js";
import { readSettingsFile } from "../inventory/settings-file.js";
import type { Vendor } from "../vendors/vendor.js";

export const POLICY_FILE = "/etc/chipmux/policy";

const NO_LIMIT = Number.POSITIVE_INFINITY;
const KEYS = ["default-time", "max-time", "max-devices", "max-devices.KIND", "take-turns"];
const SWITCHES: Record<string, number> = { yes: 1, true: 1, on: 1, no: 0, false: 0, off: 0 };

/** A time in milliseconds, a count, or 1 for yes, with the line that it is on. */
type Section = Map<string, { value: number; line: number }>;

/** Each section by its user's lower-case name or uid. The section for everybody has an empty name. */
export type Policy = ReadonlyMap<string, Section>;

/** What the policy says to one user about one kind of device. */
export interface Allowance {
  defaultMs?: number;
  longestMs?: number;
  mostDevices?: number;
  takesTurns: boolean;
}

export function readPolicyFile(machine: Machine): string {
  return readSettingsFile(machine, POLICY_FILE, "policy");
}

/** Lines of `key = value`, with `#` comments. Those after `[user NAME]` are for that user alone. */
export function parsePolicy(text: string, source = POLICY_FILE): Policy {
  const sections = new Map<string, Section>([["", new Map()]]);
  let user = "";
  for (const [index, whole] of text.split(/\r\n?|\n/).entries()) {
    const line = whole.replace(/#.*/s, "").trim();
    const named = line.match(/^\[\s*user\s+([^\s\]]+)\s*\]$/i)?.[1]?.toLowerCase();
    user = named ?? user;
    const section = sections.get(user) ?? new Map();
    sections.set(user, section);
    try {
      if (line && named === undefined) addSetting(section, line, index + 1, user === "");
    } catch (error) {
      const { message, fix } = toChipmuxError(error);
      throw mistakeAt(source, index + 1, message, fix);
    }
  }
  for (const section of sections.values()) checkTimesAgree(section, sections.get("") as Section, source);
  return sections;
}

function mistakeAt(source: string, line: number, problem: string, fix: string): ChipmuxError {
  return usageError(`line ${line} of ${source}: ${problem}`, fix);
}

function addSetting(section: Section, text: string, line: number, isForEverybody: boolean): void {
  const [, typedKey, value] = text.match(/^([^=:]*?)\s*[=:]\s*(.*)$/s) ?? [];
  if (!typedKey || value === undefined)
    throw usageError(`"${truncate(text, 60)}" is not a setting`, "Write `key = value`, or `[user NAME]`.");
  const key = typedKey.toLowerCase().replace(/[_\s]+/g, "-");
  const earlier = section.get(key);
  if (earlier) throw usageError(`${key} is set already, on line ${earlier.line}`, "Remove one of the two.");
  if (key === "take-turns" && !isForEverybody)
    throw usageError("take-turns cannot be set for one user", "Move it above the first `[user NAME]`.");
  section.set(key, { value: parseValue(key, value.toLowerCase().replace(/^"(.*)"$/, "$1")), line });
}

function parseValue(key: string, value: string): number {
  const isLifted = value === "none" || value === "unlimited";
  if (key === "default-time" || key === "max-time") {
    const ms = isLifted ? NO_LIMIT : parseDuration(value, key);
    if (ms > 0) return ms;
    throw usageError(`a ${key} of 0 would stop every job at once`, "Write `none` for no limit.");
  }
  if (/^max-devices(\.[a-z][a-z0-9]*)?$/.test(key)) {
    if (isLifted || /^[1-9]\d{0,8}$/.test(value)) return isLifted ? NO_LIMIT : Number(value);
    throw usageError(`${key} is "${value}", which is not a whole number from 1`, "Write a number, or `none`.");
  }
  if (key !== "take-turns") throw usageError(`there is no setting "${truncate(key, 60)}"`, `Use ${listChoices(KEYS)}.`);
  if (Object.hasOwn(SWITCHES, value)) return SWITCHES[value] as number;
  throw usageError(`${key} is "${value}"`, "Write `yes` or `no`.");
}

/** Checks a section's own default only. One that it inherits is cut down to its max-time by `allowanceOf`. */
function checkTimesAgree(section: Section, everybody: Section, source: string): void {
  const usual = section.get("default-time");
  const longestMs = (section.get("max-time") ?? everybody.get("max-time"))?.value ?? NO_LIMIT;
  if (!usual || usual.value === NO_LIMIT || usual.value <= longestMs) return;
  const problem = `default-time is longer than max-time, which is ${formatDuration(longestMs)}`;
  throw mistakeAt(source, usual.line, problem, "Shorten the one, or lengthen the other.");
}

export function allowanceOf(policy: Policy, uid: number, vendor?: Pick<Vendor, "kind" | "onRequest">): Allowance {
  // Looking a name up can mean asking a directory server.
  const names = policy.size > 1 ? [userName(uid).toLowerCase(), String(uid), ""] : [""];
  const limit = (...keys: string[]) => {
    const values = names.flatMap((name) => keys.flatMap((key) => policy.get(name)?.get(key)?.value ?? []));
    return values[0] === NO_LIMIT ? undefined : values[0];
  };
  const longestMs = limit("max-time");
  const usualMs = limit("default-time") ?? longestMs;
  return {
    defaultMs: usualMs && Math.min(usualMs, longestMs ?? usualMs),
    longestMs,
    // A number that suits accelerators would be far too few CPU cores.
    mostDevices: limit(`max-devices.${vendor?.kind}`, ...(vendor?.onRequest ? [] : ["max-devices"])),
    takesTurns: limit("take-turns") === 1,
  };
}

/** Not an error, because it may be the kind of a plugin that this user has not loaded. */
export function warnOfUnknownKinds(machine: Machine, policy: Policy, vendors: readonly Vendor[], source = POLICY_FILE) {
  for (const [key, { line }] of [...policy.values()].flatMap((section) => [...section])) {
    const [, kind] = key.split(".");
    if (kind !== undefined && !vendors.some((vendor) => vendor.kind === kind))
      machine.warn(`line ${line} of ${source} names "${kind}", which is not a kind of device, so it limits nothing`);
  }
}

/** @param what Such as `a timeout`. */
export function checkTimeIsAllowed({ longestMs }: Allowance, askedMs: number, what: string): void {
  if (longestMs === undefined || askedMs <= longestMs) return;
  const message = `${what} of ${formatDuration(askedMs)} is past the ${formatDuration(longestMs)} that ${POLICY_FILE} allows`;
  throw new ChipmuxError("AGAINST_POLICY", message, "Ask for less, or have root extend it once it is running.");
}

/** A job that ignores TERM keeps its devices through its grace period. */
export function checkGraceIsAllowed({ longestMs = NO_LIMIT }: Allowance, graceMs: number): void {
  const mostMs = Math.max(DEFAULT_GRACE_MS, longestMs / 10);
  if (graceMs <= mostMs) return;
  const message = `a grace period of ${formatDuration(graceMs)} is too long beside the max-time in ${POLICY_FILE}`;
  throw new ChipmuxError("AGAINST_POLICY", message, `Give ${formatDuration(mostMs)} or less.`);
}
