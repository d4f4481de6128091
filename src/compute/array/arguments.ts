import { range } from "../../common/collections.js";
import { usageError } from "../../common/errors.js";
import { checkOptionNames } from "../../common/options.js";
import { listChoices, plural } from "../../common/text.js";
import { describe } from "./describe.js";
import { asNumber, outOfRange, parseAxis } from "./shape.js";

export function isPlainObject(value: unknown): value is Record<string, unknown> {
  if (typeof value !== "object" || value === null) return false;
  const prototype = Object.getPrototypeOf(value);
  // The second test is for an object from another realm.
  return prototype === null || Object.getPrototypeOf(prototype) === null;
}

/**
 * Puts arguments in the order of `names`. They come by position, then by name in a final object. Null counts as absent.
 * @param positional How many of them may come by position.
 */
export function byName(args: readonly unknown[], names: readonly string[], positional = names.length): unknown[] {
  const named = args.at(-1);
  const hasNamed = isPlainObject(named);
  const count = hasNamed ? args.length - 1 : args.findLastIndex((value) => value !== undefined) + 1;
  if (count > positional) {
    const fix = `Name them, as in { ${names.at(-1)}: … }.`;
    throw usageError(`expected at most ${plural(positional, "argument")} by position, but got ${count}`, fix);
  }
  if (hasNamed) checkOptionNames(named, names);
  return names.map(
    (name, index) => (index < count ? args[index] : undefined) ?? (hasNamed ? named[name] : undefined) ?? undefined,
  );
}

/** The one option of a method that has only one. */
export function option(named: object | undefined, name: string): unknown {
  return named === undefined ? undefined : byName([named], [name], 0)[0];
}

export function parseSizes(args: readonly unknown[]): unknown[] {
  return Array.from(args.length === 1 && Array.isArray(args[0]) ? args[0].slice(0, 64) : args, asNumber);
}

/** In ascending order. No dimension at all means every one. */
export function parseAxes(dims: unknown, rank: number): number[] {
  if (dims === undefined || (Array.isArray(dims) && dims.length === 0)) return range(rank);
  if (!Array.isArray(dims)) return [parseAxis(dims, rank)];
  return distinct(Array.from(dims, (dim) => parseAxis(dim, rank))).sort((a, b) => a - b);
}

export function distinct(axes: number[]): number[] {
  if (new Set(axes).size === axes.length) return axes;
  throw outOfRange(`expected each dimension once, but got ${describe(axes)}`, "Remove the repeat.");
}

export function parseFlag(value: unknown, name: string): boolean {
  if (value === undefined || typeof value === "boolean") return value ?? false;
  throw usageError(
    `expected ${name} to be true or false, but got ${describe(value)}`,
    name === "keepdim" ? "Pass several dimensions as a list." : "Check the order of the arguments.",
  );
}

export function parseNumber(given: unknown, name: string): number {
  const value = asNumber(given);
  if (typeof value === "number" && !Number.isNaN(value)) return value;
  throw usageError(`expected ${name} to be a number, but got ${describe(value)}`, "Pass a number.");
}

/** @param defaults The names of the arguments, in order. */
export function parseNumbers(args: readonly unknown[], defaults: Record<string, number>): number[] {
  const given = byName(args, Object.keys(defaults));
  return Object.entries(defaults).map(([name, usual], index) => parseNumber(given[index] ?? usual, name));
}

export function parseWhole(given: unknown, name: string, least = Number.NEGATIVE_INFINITY): number {
  const value = asNumber(given);
  if (Number.isSafeInteger(value) && (value as number) >= least) return value as number;
  const expected = Number.isFinite(least) ? `a whole number from ${least}` : "a whole number";
  throw outOfRange(`expected ${name} to be ${expected}, but got ${describe(value)}`, "Correct that argument.");
}

export function parseChoice<Choice extends string>(given: unknown, name: string, choices: readonly Choice[]): Choice {
  if (choices.includes(given as Choice)) return given as Choice;
  throw usageError(`there is no ${name} ${describe(given)}`, `Use ${listChoices(choices.map(describe))}.`);
}

export function parseBetween(given: unknown, name: string, least: number, most = Number.POSITIVE_INFINITY): number {
  const value = parseNumber(given, name);
  if (value >= least && value <= most) return value;
  const bounds = Number.isFinite(most) ? `from ${least} to ${most}` : `at least ${least}`;
  throw outOfRange(`expected ${name} to be ${bounds}, but got ${value}`, "Correct that argument.");
}
