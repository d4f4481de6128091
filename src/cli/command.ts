import type { Offer } from "./completion/offers.js";

export interface Flag {
  /** The placeholder for its value, such as `N`. A flag without one is a switch. */
  value?: string;
  /** What Tab offers as its value. The default follows from the placeholder: files for `FILE`, kinds for `KIND`. */
  offers?: Offer;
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
  /** What Tab offers as an operand. The default follows from the placeholders in `usage`. */
  offers?: Offer;
  /** Once it has its operands, everything from the next plain word or `--` on is a command to run. */
  takesCommand?: boolean;
  /** @returns The exit code. */
  run(values: Values<F>, operands: string[], command: string[]): Promise<number>;
}

export const JSON_FLAG = { json: { help: "print JSON" } } as const;
export const KIND_FLAG = {
  kind: { value: "KIND", short: "k", help: "only devices of this kind: tpu, ve, mblt, cuda or cpu" },
} as const;
const HELP_FLAG = { help: { short: "h", help: "show this help" } } as const;

/** With `--help`, which every command has. */
export function flagsOf({ flags }: Command): Flags {
  return { ...flags, ...HELP_FLAG };
}

export function defineCommand<const F extends Flags>(command: Command<F>): Command<F> {
  return command;
}
