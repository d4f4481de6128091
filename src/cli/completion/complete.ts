import { escapeForTerminal } from "../../common/text.js";
import { Machine } from "../../host/machine.js";
import { parseArguments } from "../arguments.js";
import { type Command, type Flag, flagsOf } from "../command.js";
import { type CommandTable, type FoundCommand, findCommand, withDefaultCommand } from "../command-table.js";
import type { Candidate, Completion } from "./candidate.js";
import { candidatesOf, type Offer, offersFor } from "./offers.js";

/** Stands in for the word at the cursor, so that the parser itself shows what that word is. No real word has a NUL. */
const CURSOR = "\0";

/** @param words Those after `chipmux`, of which the last ends at the cursor. */
export async function complete(table: CommandTable, words: string[]): Promise<Completion> {
  const current = words.at(-1) ?? "";
  const asksForHelp = words.length > 1 && words[0] === "help";
  const before = words.slice(asksForHelp ? 1 : 0, -1);
  const found = await findCommand(table, withDefaultCommand(before));
  const names = before.length === 0 ? table : found.rest.length === 0 ? found.group : undefined;
  if (names && !current.startsWith("-"))
    return matching(
      current,
      [...names].map(([text, [description]]) => ({ text, description })),
    );
  if (before.length === 0) return matching(current, [...flagCandidates(found.command), { text: "--version" }]);
  return completeArgument(found, current, words.length);
}

async function completeArgument(
  { name, command, rest }: FoundCommand,
  current: string,
  count: number,
): Promise<Completion> {
  const [inlineFlag = ""] = /^--[^=]+=/.exec(current) ?? [];
  const { values, operands, command: toRun } = parseArguments(name, command, [...rest, inlineFlag + CURSOR]);
  const kind = typeof values.kind === "string" && values.kind !== CURSOR ? values.kind : undefined;

  const flag = Object.entries(command.flags).find(([key]) => String(values[key]).endsWith(CURSOR))?.[1];
  if (flag) return completeValue(offersOfFlag(flag), { current, lead: inlineFlag, isList: flag.isList, kind });

  const optionsHaveEnded = rest.includes("--") || toRun.length > 1;
  const isFlag = !optionsHaveEnded && current.startsWith("-");
  if (toRun.length > 0 && !isFlag && (optionsHaveEnded || current !== ""))
    return { type: "command", at: count - toRun.length };
  const { mostOperands = 0 } = command;
  if (isFlag || toRun.length > 0 || operands.length > mostOperands) return matching(current, flagCandidates(command));
  return completeValue(offersOfOperand(command), { current, isList: mostOperands > 1, given: operands, kind });
}

function flagCandidates(command: Command): Candidate[] {
  return Object.entries(flagsOf(command)).map(([name, { help }]) => ({ text: `--${name}`, description: help }));
}

function offersOfFlag({ offers, value = "" }: Flag): Offer[] {
  return offers ? [offers] : offersFor(value);
}

function offersOfOperand({ offers, usage }: Command): Offer[] {
  return offers ? [offers] : offersFor(usage.replace(/--\S*( [A-Z]+)?/g, ""));
}

interface Place {
  current: string;
  /** The start of the word that is no part of the value, such as `--kind=`. */
  lead?: string;
  isList?: boolean;
  /** The values that need not be offered again. */
  given?: string[];
  kind?: string;
}

async function completeValue(
  offers: Offer[],
  { current, lead = "", isList, given = [], kind }: Place,
): Promise<Completion> {
  const earlier = isList ? current.slice(lead.length, current.lastIndexOf(",") + 1) : "";
  const kept = lead + earlier;
  const situation = { machine: new Machine(), typed: current.slice(kept.length), kind };
  const taken = [...given, earlier].flatMap((list) => list.split(","));
  const candidates = (await Promise.all(offers.map((offer) => candidatesOf(offer, situation))))
    .flat()
    // A name may hold anything. One like these could not be typed, or would be taken for a flag.
    .filter(({ text }) => text === escapeForTerminal(text) && !text.startsWith("-") && !taken.includes(text))
    .map(({ text, description }) => ({ text: kept + text, description }));
  const words = matching(current, candidates);
  const paths = offers.find((offer) => offer === "files" || offer === "folders");
  return paths && words.candidates.length === 0 ? { type: paths } : words;
}

function matching(current: string, all: Candidate[]) {
  const candidates = all.filter(
    ({ text }, at) => text.startsWith(current) && all.findIndex((other) => other.text === text) === at,
  );
  return { type: "words", candidates } as const;
}
