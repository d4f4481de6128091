import { execFileSync, spawnSync } from "node:child_process";
import { existsSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { ChipmuxError, usageError } from "../../common/errors.js";
import { cacheFolder } from "../../host/cache-folder.js";
import { requireExecutable } from "../../host/executables.js";
import type { Environment } from "../../host/host.js";
import { PINNED_RAY, requireSupportedRay } from "./versions.js";

const REQUIREMENT = `ray[default]==${PINNED_RAY}`;

/** The absolute path of a Python that the user has named, once it is known to have a Ray with a dashboard. */
export function checkRayPython(name: string, env: Environment): string {
  const python = resolve(requireExecutable(name, env));
  const script = "from importlib.metadata import version; version('aiohttp-cors'); print(version('ray'))";
  const { status, stdout } = spawnSync(python, ["-c", script], { env, encoding: "utf8" });
  if (status !== 0)
    throw usageError(`${python} has no ray[default]`, `Install ${REQUIREMENT} there, or leave out --python.`);
  requireSupportedRay(stdout.trim(), python);
  return python;
}

/** A Python with the pinned Ray, in this user's cache. */
export function installRay(env: Environment, say: (message: string) => void, venvFlags: string[] = []): string {
  const folder = cacheFolder(env, `ray-${PINNED_RAY}`);
  const [python, stamp] = [join(folder, "bin", "python"), join(folder, "installed")];
  if (existsSync(stamp) && existsSync(python)) return python;
  say(`installing ${REQUIREMENT} into ${folder}, once`);
  const execute = (file: string, ...args: string[]) => execFileSync(file, args, { env, stdio: ["ignore", 2, 2] });
  try {
    execute("python3", "-m", "venv", "--clear", ...venvFlags, folder);
    execute(python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", REQUIREMENT);
  } catch (cause) {
    const fix = "It needs Python 3.10 or later, with venv, and PyPI. --python names a Python that has Ray already.";
    throw new ChipmuxError("CLUSTER_FAILED", `${REQUIREMENT} could not be installed`, fix, { cause });
  }
  writeFileSync(stamp, "");
  return python;
}
