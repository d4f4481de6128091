import { execFileSync } from "node:child_process";
import { readdirSync } from "node:fs";
import { isAbsolute, join } from "node:path";
import { orUndefined } from "../common/errors.js";
import { findExecutable } from "./executables.js";
import type { Environment } from "./host.js";

const PYTHON_TIMEOUT_MS = 10_000;

/** Where the active Python environment keeps its packages: that of `VIRTUAL_ENV`, and then the Python on `PATH`. */
export function* pythonPackageFolders(env: Environment): Iterable<string> {
  if (env.VIRTUAL_ENV) {
    const lib = join(env.VIRTUAL_ENV, "lib");
    yield* (orUndefined(() => readdirSync(lib)) ?? []).map((python) => join(lib, python, "site-packages"));
  }
  // It is asked, because it may be a version manager's script, and its folders may be anywhere.
  const python = findExecutable("python3", env) ?? findExecutable("python", env);
  const script = "import sys; print(*sys.path, sep='\\n')";
  const options = { env, encoding: "utf8", stdio: "pipe", timeout: PYTHON_TIMEOUT_MS } as const;
  const folders = python && orUndefined(() => execFileSync(python, ["-c", script], options));
  yield* (folders ?? "").split("\n").filter(isAbsolute);
}
