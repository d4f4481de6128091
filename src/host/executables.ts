import { accessSync, constants, statSync } from "node:fs";
import { resolve } from "node:path";
import { ChipmuxError, orUndefined } from "../common/errors.js";
import type { Environment } from "./host.js";

const DEFAULT_PATH = "/usr/local/bin:/usr/bin:/bin";

function candidatesFor(name: string, env: Environment): string[] {
  if (name.includes("/")) return [name];
  return name === "" ? [] : (env.PATH ?? DEFAULT_PATH).split(":").map((folder) => resolve(folder, name));
}

function statsOf(path: string) {
  return orUndefined(() => statSync(path, { throwIfNoEntry: false }));
}

/** Looks a command up as a shell would. */
export function findExecutable(name: string, env: Environment): string | undefined {
  return candidatesFor(name, env).find(
    (path) => statsOf(path)?.isFile() && orUndefined(() => accessSync(path, constants.X_OK) ?? true),
  );
}

/** Like `findExecutable`, but fails as a shell would, with 127 or 126. */
export function requireExecutable(name: string, env: Environment): string {
  const found = findExecutable(name, env);
  if (found) return found;
  const existing = candidatesFor(name, env).find((path) =>
    name.includes("/") ? statsOf(path) : statsOf(path)?.isFile(),
  );
  if (existing) {
    const fix = "Name a program, and give it permission to run with chmod +x.";
    throw new ChipmuxError("NOT_EXECUTABLE", `${existing} cannot be executed`, fix);
  }
  const fix = /\s/.test(name)
    ? "Give the words unquoted, or use: sh -c 'COMMAND'"
    : "Check its spelling and your PATH.";
  throw new ChipmuxError("COMMAND_NOT_FOUND", `command not found: ${name}`, fix);
}
