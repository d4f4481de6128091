import { existsSync } from "node:fs";
import { findExecutable } from "../host/executables.js";

/**
 * Whether a command's first word is a slip, such as `FOO=1`, `cd`, a quoted `"python train.py"` or a script without its
 * interpreter. If no program has that name here and now, none will turn up later or on another host.
 */
export function looksMistaken(program: string): boolean {
  const isBareScript = /^[^/]+\.(py|sh)$/.test(program) && existsSync(program);
  const isAssignmentOrFlag = /^([A-Z_][A-Z\d_]*=|\w+=[^/]*$|-)/.test(program);
  return isAssignmentOrFlag || isQuotedCommand(program) || isShellBuiltIn(program) || isBareScript;
}

/** A path may have spaces too, as in `my build/train`. */
function isQuotedCommand(program: string): boolean {
  const [first = "", ...rest] = program.split(/\s+/);
  return rest.length > 0 && (!program.includes("/") || findExecutable(first, process.env) !== undefined);
}

export function isShellBuiltIn(program: string): boolean {
  return ["cd", "export", "source", "."].includes(program);
}
