import { ChipmuxError } from "../../common/errors.js";
import { shellJoin } from "../../common/text.js";
import { parseArguments } from "../arguments.js";
import { type CommandTable, type FoundCommand, findCommand } from "../command-table.js";
import type { Correction } from "./correction.js";
import { correctKind } from "./kinds.js";
import { correctProgram } from "./program.js";
import { correctCommand, correctStray } from "./stray-words.js";

const MOST_CORRECTIONS = 20;

/** The same error, with a fix that says what the words probably meant, if that can be told. */
export async function withHint(error: ChipmuxError, table: CommandTable, typed: string[]): Promise<ChipmuxError> {
  const notes = new Set(error.code === "NO_SUCH_KIND" ? [error.fix] : []);
  const variables: string[] = [];
  let words = typed;
  let last: Correction | undefined;
  for (let count = 0; count < MOST_CORRECTIONS; count++) {
    last = await correct(table, words);
    if (!last?.words) break;
    if (last.note) notes.add(last.note);
    if (last.variable) variables.push(last.variable);
    words = last.words;
  }
  const line = shellJoin([...(variables.length > 0 ? ["env", ...variables] : []), "chipmux", ...words]);
  if (words !== typed && !last) notes.add(`Try: ${line}`);
  if (words !== typed && last?.problem) notes.add(`That would be \`${line}\`, but ${last.problem}.`);
  if (last?.note) notes.add(last.note);
  return notes.size > 0 ? new ChipmuxError(error.code, error.message, [...notes].join(" ")) : error;
}

/** Corrects the first mistake. @returns Undefined if there is none, and no words if it cannot be corrected. */
async function correct(table: CommandTable, words: string[]): Promise<Correction | undefined> {
  const [first = "", ...rest] = words;
  if (!table.has(first.toLowerCase())) return correctCommand(table, "chipmux", words) ?? {};
  const found = await findCommand(table, words).catch(() => undefined);
  if (!found) {
    // The first word is a group, and the second is not one of its commands.
    const { name, group = table } = await findCommand(table, [first]);
    return under(name, correctCommand(group, name, rest) ?? {});
  }
  // Options that come first make it `ls`, as in `chipmux --chips 2 run`.
  const named = found.name === "ls" ? rest.findIndex((word) => table.has(word)) : -1;
  if (named > 0) return { words: [rest[named] as string, ...rest.toSpliced(named, 1)] };
  const correction = await correctArguments(found);
  return correction && under(found.name, correction);
}

async function correctArguments(found: FoundCommand): Promise<Correction | undefined> {
  const { name, command, rest } = found;
  const { command: toRun, mistake, strayAt } = parseArguments(name, command, rest);
  if (mistake) {
    const correction = strayAt === undefined ? undefined : await correctStray(found, strayAt);
    return { ...correction, problem: mistake.message };
  }
  const own = rest.slice(0, rest.length - toRun.length);
  const { words } = (await correctKind(command.flags, own)) ?? {};
  if (words) return { words: [...words, ...toRun] };
  // `env` before an engine would not reach the container.
  if (name !== "container") return correctProgram(command.flags, own, toRun);
  return /^\w+=/.test(toRun[0] ?? "")
    ? { note: "Give the container a variable with the engine's own -e NAME=VALUE." }
    : undefined;
}

/** Puts a command's name back before its corrected arguments. */
function under(name: string, correction: Correction): Correction {
  return { ...correction, words: correction.words && [...name.split(" "), ...correction.words] };
}
