import { usageError } from "../../common/errors.js";
import { splitList } from "../../common/text.js";
import { isAll } from "../flag-values.js";

export const ADDRESS_FLAG = {
  address: { value: "URL", help: "Ray's dashboard (default: RAY_ADDRESS, then the cluster of `slice up`)" },
} as const;

export const RANKS_FLAG = {
  ranks: { value: "N,...", isList: true, help: "show only these ranks' output, such as 0 or 0,4-7" },
} as const;

export function parseRanks(text: string | undefined): (rank: number) => boolean {
  if (text === undefined || isAll(text)) return () => true;
  const spans = splitList(text).map((span) => {
    const [, first, last = first] = span.match(/^(\d+)(?:-(\d+))?$/) ?? [];
    return { first: Number(first), last: Number(last) };
  });
  if (spans.length === 0 || !spans.every(({ first, last }) => first <= last))
    throw usageError(`--ranks is "${text}", which is not a list of ranks`, "Try --ranks 0 or --ranks 0,4-7.");
  return (rank) => spans.some(({ first, last }) => first <= rank && rank <= last);
}

/** Each is `NAME=VALUE`, or a name alone to pass on this shell's value. */
export function parseVariables(settings: readonly string[] = []): Record<string, string> {
  return Object.fromEntries(
    settings.map((setting) => {
      const [name = "", value = process.env[name]] = setting.split(/=(.*)/s);
      if (value === undefined)
        throw usageError(`--env ${name} has no value, and is not set here`, `Write --env ${name}=VALUE.`);
      return [name, value];
    }),
  );
}
