import { statSync } from "node:fs";
import { join, resolve } from "node:path";
import * as v from "valibot";
import { formatDuration } from "../../common/duration.js";
import { messageOf, orUndefined } from "../../common/errors.js";
import { lastLine, shellJoin, truncate } from "../../common/text.js";
import { runBriefly } from "../../host/brief-child.js";
import { findExecutable, requireExecutable } from "../../host/executables.js";
import type { Environment } from "../../host/host.js";
import { type Finding, fail, type Python, pass } from "../../vendors/checkup.js";
import { indexPackages, isRealFile, readIfThere } from "./packages.js";
import { probeCommand, readReport } from "./scripts.js";

const TIMEOUT_MS = 5000;
const NAME_ONE = "Name the job's interpreter with --python PATH.";

const descriptionSchema = v.object({
  prefix: v.string(),
  folders: v.array(v.string()),
  markers: v.record(v.string(), v.string()),
});

export interface Interpreter {
  /** Absent if there is none that works. */
  python?: Python;
  finding: Finding;
}

/** Starts it once, to ask where its packages are. They are then read as files. */
export async function findInterpreter(env: Environment, named: string | undefined): Promise<Interpreter> {
  const chosen = named?.trim() ?? (env.VIRTUAL_ENV || findExecutable("python3", env) || findExecutable("python", env));
  if (chosen === undefined)
    return {
      finding: { status: "skip", summary: "There is no Python on PATH, so no framework was checked", fix: NAME_ONE },
    };
  const isActive = named === undefined && Boolean(env.VIRTUAL_ENV);
  const fix = isActive ? `VIRTUAL_ENV names it: create it again, or deactivate it. Or: ${NAME_ONE}` : NAME_ONE;
  try {
    const isFolder =
      (chosen.includes("/") || !findExecutable(chosen, env)) && orUndefined(() => statSync(chosen).isDirectory());
    const path = resolve(requireExecutable(isFolder ? join(chosen, "bin/python") : chosen, env));
    const python = await describe(path, env);
    return { python, finding: pass(`Python ${python.version} at ${path}`) };
  } catch (error) {
    return { finding: fail(`The interpreter cannot be used: ${messageOf(error)}`, fix) };
  }
}

async function describe(path: string, env: Environment): Promise<Python> {
  const { ending, stdout, stderr } = await runBriefly(probeCommand(path, "describe"), env, TIMEOUT_MS);
  const description = readReport(descriptionSchema, stdout);
  if (!description) {
    if (ending === undefined) throw new Error(`${path} did not answer within ${formatDuration(TIMEOUT_MS)}`);
    const lastWords = truncate(lastLine(stderr), 200);
    throw new Error(
      `${path} is not a working Python 3${ending === 0 ? "" : `; it ended with ${ending}`}${lastWords && `: ${lastWords}`}`,
    );
  }
  const { prefix, folders, markers } = description;
  // uv leaves pip out of the environments that it makes.
  const isUv = /^uv *=/m.test(readIfThere(`${prefix}/pyvenv.cfg`) ?? "");
  return {
    path,
    version: markers.python_full_version ?? "",
    markers,
    copiesOf: indexPackages(folders),
    pip: (verb, ...words) =>
      shellJoin(isUv ? ["uv", "pip", verb, "--python", path, ...words] : [path, "-m", "pip", verb, ...words]),
    hasFile: isRealFile,
    readFile: readIfThere,
  };
}
