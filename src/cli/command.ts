import { parseArgs } from "node:util";
import { usageError } from "../common/errors.js";

export interface Flag {
  /** The placeholder for its value, such as `N`. A flag without one is a switch. */
  value?: string;
  short?: string;
  /** Given more than once, its values add up, with commas between. For any other flag the last one counts. */
  isList?: boolean;
  /** Given more than once, its values are kept apart, so that each may hold commas. */
  isRepeated?: boolean;
  help: string;
}

export type Flags = Record<string, Flag>;
export type Values<F extends Flags> = {
  [Name in keyof F]?: F[Name] extends { isRepeated: true }
    ? string[]
    : F[Name] extends { value: string }
      ? string
      : boolean;
};

export interface Command<F extends Flags = Flags> {
  /** What follows the command's name. */
  usage: string;
  /** Further lines for `--help`. */
  details?: string;
  flags: F;
  /** How many plain arguments it takes at most. The default is none. */
  mostOperands?: number;
  /** Once it has its operands, everything from the next plain word or `--` on is a command to run. */
  takesCommand?: boolean;
  /** @returns The exit code. */
  run(values: Values<F>, operands: string[], command: string[]): Promise<number>;
}

export const JSON_FLAG = { json: { help: "print JSON" } } as const;
export const HELP_FLAG = { help: { short: "h", help: "show this help" } } as const;

export function defineCommand<const F extends Flags>(command: Command<F>): Command<F> {
  return command;
}

export interface Arguments {
  values: Record<string, string | string[] | boolean>;
  operands: string[];
  command: string[];
  /** The first thing that was wrong. It is thrown later, so that `--json` and `--help` still count. */
  mistake?: Error;
}

export function parseArguments(
  name: string,
  { flags, mostOperands = 0, takesCommand }: Command,
  args: string[],
): Arguments {
  const known: Flags = { ...flags, ...HELP_FLAG };
  const options = Object.fromEntries(
    Object.entries(known).map(
      ([flag, { value, short }]) => [flag, { type: value ? "string" : "boolean", ...(short && { short }) }] as const,
    ),
  );
  const result: Arguments = { values: {}, operands: [], command: [] };
  const complain = (message: string) => {
    result.mistake ??= usageError(message, `See \`chipmux ${name} --help\`.`);
  };
  for (const token of parseArgs({ args, options, strict: false, tokens: true }).tokens) {
    const full = result.operands.length >= mostOperands;
    if (token.kind === "option-terminator") {
      if (takesCommand) return { ...result, command: args.slice(token.index + 1) };
    } else if (token.kind === "positional") {
      if (full && takesCommand) return { ...result, command: args.slice(token.index) };
      if (full) complain(`${name} did not expect "${token.value}"`);
      result.operands.push(token.value);
    } else {
      const flag = Object.hasOwn(known, token.name) ? known[token.name] : undefined;
      const lacksValue = token.value === undefined || (!token.inlineValue && token.value.startsWith("--"));
      if (!flag) complain(`${name} has no option ${token.rawName}`);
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

export function parseCount(text: string, flag: string, least = 1, example = `${flag} ${least}`): number {
  if (/^\s*\d{1,9}\s*$/.test(text) && Number(text) >= least) return Number(text);
  throw usageError(`${flag} is "${text}", which is not a whole number from ${least}`, `Try ${example}.`);
}
