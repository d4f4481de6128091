import { usageError } from "../../common/errors.js";
import { isMisspelling } from "../../common/spelling.js";
import { plural } from "../../common/text.js";
import { describe } from "../array/describe.js";
import { isTypedArray } from "../array/dtype.js";
import type { ValueInfo } from "../array/values.js";

// Tells which of a caller's arguments is meant for which of a model's inputs or outputs.

export type Side = "input" | "output";
type Named = Record<string, unknown>;

export const NONE: readonly ValueInfo[] = [];
const DESCRIBING_KEYS = ["shape", "dims", "dtype", "type"];

/** False for a list, and for one `{ data, shape }`, which a model with a single input or output takes without a list. */
export function isByName(given: unknown, infos: readonly ValueInfo[], overridable = NONE): given is Named {
  return isRecord(given) && !("data" in given && isLoneArray(given, infos, overridable));
}

function isLoneArray(given: Named, infos: readonly ValueInfo[], overridable: readonly ValueInfo[]): boolean {
  const describesData = (key: string) => key in given && !includes(infos, key) && !includes(overridable, key);
  return DESCRIBING_KEYS.some(describesData) && !infos.every(({ name }) => isRecord(given[name]));
}

function isRecord(value: unknown): value is Named {
  return typeof value === "object" && value !== null && !Array.isArray(value) && !isTypedArray(value);
}

function includes(infos: readonly ValueInfo[], key: string): boolean {
  return infos.some(({ name }) => name === key);
}

/** The value may be inherited, as a class's getters are, but not from Object. */
function valueNamed(given: Named, name: string): unknown {
  return name in Object.prototype && !Object.hasOwn(given, name) ? undefined : given[name];
}

/** Arguments that have no names. */
export function inList(given: unknown, infos: readonly ValueInfo[], side: Side): readonly unknown[] {
  if (Array.isArray(given) && given.length === infos.length) return given;
  const names = infos.map(({ name }) => name).join(", ");
  if (typeof given !== "object" || given === null) {
    throw usageError(`expected the ${side}s in a list or by name, but got ${describe(given)}`, `Pass ${names}.`);
  }
  if (!Array.isArray(given)) return inList([given], infos, side);
  throw usageError(`expected ${plural(infos.length, side)} (${names}), but got ${given.length}`, `See model.${side}s.`);
}

export interface Arguments {
  /** For each of `infos`, and then for each of `overridden`. */
  values: readonly unknown[];
  overridden: readonly ValueInfo[];
}

/** @param surplus What becomes of a name that the model lacks. onnxruntime-node ignores it. */
export function fromNames(
  given: Named,
  infos: readonly ValueInfo[],
  overridable: readonly ValueInfo[],
  side: Side,
  surplus: "ignored" | "refused",
): Arguments {
  const values = infos.map(({ name }) => valueNamed(given, name));
  const absent = infos.filter((_, index) => values[index] === undefined);
  const overridden: ValueInfo[] = [];
  for (const info of overridable) {
    const value = valueNamed(given, info.name);
    if (value === undefined || value === null) continue;
    overridden.push(info);
    values.push(value);
  }

  const unknown = Object.keys(given).filter((key) => !includes(infos, key) && !includes(overridable, key));
  const missing = absent.find(({ optional }) => !optional);
  if (missing || (unknown.length > 0 && (absent.length > 0 || surplus === "refused"))) {
    const got = unknown.length > 0 ? [describe(unknown[0])] : [];
    if (missing) got.push(`no "${missing.name}"`);
    const names = infos.map(({ name }) => name).join(", ");
    throw usageError(`expected the ${side}s ${names}, but got ${got.join(" and ")}`, `See model.${side}s.`);
  }
  // Were such a name ignored, the default would be used in silence.
  for (const key of unknown) {
    const meant = overridable.find((info) => isMisspelling(key, info.name) && !overridden.includes(info));
    if (!meant) continue;
    throw usageError(`the model has no input ${describe(key)}`, `Write "${meant.name}", or leave it out.`);
  }
  return { values, overridden: overridden.length > 0 ? overridden : NONE };
}

export function withNames(values: unknown[], infos: readonly ValueInfo[]): Record<string, unknown> {
  return Object.fromEntries(infos.map(({ name }, index) => [name, values[index]]));
}
