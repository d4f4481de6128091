import { execFileSync } from "node:child_process";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { ChipmuxError, orUndefined } from "../../../common/errors.js";
import { lastLine, shellQuote } from "../../../common/text.js";
import { findExecutable } from "../../../host/executables.js";
import type { Environment } from "../../../host/host.js";
import type { Target } from "../../driver.js";

export const PYTHON_SETTING = "CHIPMUX_QB_PYTHON";
const PYTHON_TIMEOUT_MS = 30_000;
const OLDEST_MINOR_VERSION = 10;

/** A Python environment that has qb Runtime. */
export interface Python {
  executable: string;
  /** Its `libpython`. */
  library: string;
  /** Its `sys.path`. */
  path: string[];
}

interface Answer extends Omit<Python, "library"> {
  minor: number;
  /** Such as `3.13t`. */
  abi: string;
  libraryFolders: string[];
  hasRuntime: boolean;
}

/** The working directory is taken off the path first, so that no file there is imported. */
const QUESTION = `import sys
sys.path = [folder for folder in sys.path if folder]
import importlib.util, json, sysconfig
print(json.dumps({
    "executable": sys.executable, "path": sys.path, "minor": sys.version_info.minor,
    "abi": sysconfig.get_config_var("LDVERSION"),
    "libraryFolders": [sysconfig.get_config_var("LIBDIR") or "/usr/lib", sys.base_prefix + "/lib"],
    "hasRuntime": importlib.util.find_spec("qbruntime") is not None}))`;

export function locatePython({ id, env }: Target): Python {
  const missing = (what: string, fix: string) => new ChipmuxError("NO_DRIVER", `${id} needs ${what}`, fix);
  const orAnother = `activate an environment that has it, or set ${PYTHON_SETTING} to that Python`;
  const named = env[PYTHON_SETTING]?.trim();
  const python = named ? findExecutable(named, env) : activePython(env);
  const answer = python && ask(python, env);
  if (!answer || answer.minor < OLDEST_MINOR_VERSION) {
    const tried = named ? `${PYTHON_SETTING} is "${named}", which` : python;
    const problem = tried ? `${tried} ${answer ? `is 3.${answer.minor}` : "does not run"}` : "none was found";
    throw missing(
      `Python 3.${OLDEST_MINOR_VERSION} or later with qb Runtime, but ${problem}`,
      `Install Python and run \`python3 -m pip install mobilint-qb-runtime\`, ${orAnother}.`,
    );
  }
  const { executable, path, abi, libraryFolders, hasRuntime } = answer;
  if (!hasRuntime) {
    const fix = `Run \`${shellQuote(executable)} -m pip install mobilint-qb-runtime\`, ${orAnother}.`;
    throw missing(`qb Runtime, but ${executable} has no package qbruntime`, fix);
  }
  const soname = `libpython${abi}.so.1.0`;
  const library = libraryFolders.map((folder) => join(folder, soname)).find(existsSync);
  if (library) return { executable, library, path };
  throw missing(
    `${soname}, but ${executable} comes without it`,
    `Run \`sudo apt install libpython${abi}\` or \`sudo dnf install python${abi}-libs\` for the system's Python. ` +
      "Build any other with --enable-shared.",
  );
}

function activePython(env: Environment): string | undefined {
  const names = [...(env.VIRTUAL_ENV ? [join(env.VIRTUAL_ENV, "bin/python")] : []), "python3", "python"];
  return names.map((name) => findExecutable(name, env)).find(Boolean);
}

function ask(python: string, env: Environment): Answer | undefined {
  const options = { env, encoding: "utf8", stdio: "pipe", timeout: PYTHON_TIMEOUT_MS } as const;
  // A start-up script may print before it.
  return orUndefined(() => JSON.parse(lastLine(execFileSync(python, ["-c", QUESTION], options))));
}
