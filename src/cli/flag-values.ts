import { usageError } from "../common/errors.js";

export function parseCount(text: string, flag: string, least = 1, example = `${flag} ${least}`): number {
  if (/^\s*\d{1,9}\s*$/.test(text) && Number(text) >= least) return Number(text);
  throw usageError(`${flag} is "${text}", which is not a whole number from ${least}`, `Try ${example}.`);
}

export function optionalCount(text: string | undefined, flag: string, least = 1): number | undefined {
  return text === undefined ? undefined : parseCount(text, flag, least);
}

export function isAll(text: string | undefined): boolean {
  return text?.trim().toLowerCase() === "all";
}

/** The library takes a list, and splits each item at its commas. */
export function optionalList(text: string | undefined): string[] | undefined {
  return text === undefined ? undefined : [text];
}

export function refuseBoth<V>(values: V, one: keyof V & string, other: keyof V & string): void {
  if (values[one] !== undefined && values[other] !== undefined)
    throw usageError(`--${one} contradicts --${other}`, "Give one of them.");
}
