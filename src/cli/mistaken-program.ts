import { existsSync } from "node:fs";

/**
 * Whether a command's first word is a slip, such as `FOO=1`, `cd`, a quoted `"python train.py"` or a script without its
 * interpreter. If no program has that name here and now, none will turn up later or on another host.
 */
export function looksMistaken(program: string): boolean {
  const isBareScript = /^[^/]+\.(py|sh)$/.test(program) && existsSync(program);
  return /^(\w+=|-|[^/]*\s)|\s-/.test(program) || isShellBuiltIn(program) || isBareScript;
}

export function isShellBuiltIn(program: string): boolean {
  return ["cd", "export", "source", "."].includes(program);
}
