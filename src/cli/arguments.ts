import { parseArgs } from "node:util";
import { usageError } from "../common/errors.js";
import { type Command, flagsOf } from "./command.js";

export interface Arguments {
  values: Record<string, string | string[] | boolean>;
  operands: string[];
  command: string[];
  /** The first thing that was wrong. It is thrown later, so that `--json` and `--help` still count. */
  mistake?: Error;
  /** If that was a word which the command does not know: its place among the arguments. */
  strayAt?: number;
}

export function parseArguments(name: string, command: Command, args: string[]): Arguments {
  const { mostOperands = 0, takesCommand } = command;
  const known = flagsOf(command);
  const options = Object.fromEntries(
    Object.entries(known).map(
      ([flag, { value, short }]) => [flag, { type: value ? "string" : "boolean", ...(short && { short }) }] as const,
    ),
  );
  const result: Arguments = { values: {}, operands: [], command: [] };
  const complain = (message: string, strayAt?: number) => {
    if (result.mistake) return;
    result.strayAt = strayAt;
    result.mistake = usageError(message, `See \`chipmux ${name} --help\`.`);
  };
  for (const token of parseArgs({ args, options, strict: false, tokens: true }).tokens) {
    // The rest of a word such as -chips is no cluster of short flags, with -h among them.
    if (token.index === result.strayAt) continue;
    const full = result.operands.length >= mostOperands;
    if (token.kind === "option-terminator") {
      if (takesCommand) return { ...result, command: args.slice(token.index + 1) };
    } else if (token.kind === "positional") {
      if (full && takesCommand) return { ...result, command: args.slice(token.index) };
      if (full) complain(`${name} did not expect "${token.value}"`, token.index);
      result.operands.push(token.value);
    } else {
      const flag = Object.hasOwn(known, token.name) ? known[token.name] : undefined;
      const lacksValue = token.value === undefined || (!token.inlineValue && token.value.startsWith("--"));
      if (!flag) complain(`${name} has no option ${args[token.index]?.split("=")[0]}`, token.index);
      else if (flag.value && lacksValue) complain(`${token.rawName} needs a value: ${token.rawName} ${flag.value}`);
      else if (!flag.value && token.value !== undefined) complain(`${token.rawName} takes no value`);
      else if (flag.isRepeated)
        result.values[token.name] = [result.values[token.name] ?? [], token.value].flat() as string[];
      else if (flag.isList && token.name in result.values) result.values[token.name] += `,${token.value}`;
      else result.values[token.name] = token.value ?? true;
    }
  }
  return result;
}
