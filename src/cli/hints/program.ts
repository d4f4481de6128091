import { existsSync } from "node:fs";
import { extname } from "node:path";
import { shellJoin } from "../../common/text.js";
import { findExecutable } from "../../host/executables.js";
import type { Flags } from "../command.js";
import { isShellBuiltIn } from "../mistaken-program.js";
import type { Correction } from "./correction.js";

const INTERPRETERS: Record<string, string[]> = {
  ".py": ["python", "python3"],
  ".sh": ["bash", "sh"],
  ".js": ["node"],
  ".mjs": ["node"],
};
const NO_SHELL = "chipmux runs a program, with no shell around it.";

/** @param own The arguments before the command that is to be run. */
export function correctProgram(flags: Flags, own: string[], command: string[]): Correction | undefined {
  const [program, ...args] = command;
  if (program === undefined || findExecutable(program, process.env)) return undefined;
  const options = own.at(-1) === "--" ? own.slice(0, -1) : own;
  const running = (...words: string[]) => [...options, "--", ...words];

  if (/^\w+=\S*\s/.test(program) && args.length === 0) return { words: running("bash", "-c", program), note: NO_SHELL };
  if (/^\w+=/.test(program)) {
    if (flags.env) return { words: [...options, "--env", program, "--", ...args] };
    return { words: running("env", ...command), note: "Set variables with env, or put them before chipmux." };
  }
  // Slurm's -d is its --dependency.
  if (own.at(-1) === "-d" && /^after\w*:/.test(program))
    return { words: [...own.slice(0, -1), "--dependency", ...command] };
  if (program.startsWith("-")) return { words: [...options, ...command], note: "chipmux's options go before the --." };
  if (isShellBuiltIn(program))
    return { note: `${NO_SHELL} Do that first, or quote the whole line: bash -c '${program} … && COMMAND'` };
  if (existsSync(program)) {
    const interpreter = INTERPRETERS[extname(program)]?.find((name) => findExecutable(name, process.env));
    if (findExecutable(`./${program}`, process.env)) return { words: running(`./${program}`, ...args) };
    return interpreter === undefined ? undefined : { words: running(interpreter, ...command) };
  }
  if (!/\s/.test(program)) return undefined;
  const words = program.trim().split(/\s+/);
  if (shellJoin(words) === words.join(" "))
    return { words: running(...words, ...args), note: "Give the command's words without quotes around them." };
  return { words: running("bash", "-c", `${program} ${shellJoin(args)}`.trim()), note: NO_SHELL };
}
