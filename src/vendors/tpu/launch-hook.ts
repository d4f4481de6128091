import { packagePath } from "../../common/package.js";
import type { Environment } from "../../host/host.js";
import type { Variables } from "./selection.js";

// Variables alone cannot correct all that frameworks do on a TPU host. So a job's Python gets a start-up hook,
// which adapts a framework when that is imported, if it has settings for it. Otherwise it does nothing.

const SETTINGS_VARIABLE = "CHIPMUX_TPU_LAUNCH";
/** The hook sets it in a Ray worker, to name that worker's part of the settings. */
const WORKER_VARIABLE = "CHIPMUX_TPU_RAY_WORKER";
export const HOOK_FOLDER = packagePath("python", "chipmux", "launch_hook");

/**
 * JAX asks the metadata server for each MEGASCALE variable that is unset, and so joins whatever multislice the host was
 * made for. Empty values would stop that, but libtpu reads them too. So the hook stops it in every job.
 * @param launchers What to do about the frameworks that start a process for each chip.
 */
export function hookVariables(env: Environment, launchers: object = {}): Variables {
  return {
    PYTHONPATH: [HOOK_FOLDER, ...usersOwnPythonPath(env)].join(":"),
    [SETTINGS_VARIABLE]: JSON.stringify({ jax: {}, ...launchers }),
  };
}

/** Takes back what `hookVariables` has added to an environment that is now being inherited. */
export function undoEarlierHook(env: Environment): { restored: Variables; obsolete: string[] } {
  if (!env[SETTINGS_VARIABLE]) return { restored: {}, obsolete: [] };
  const pythonPath = usersOwnPythonPath(env).join(":");
  return {
    restored: pythonPath ? { PYTHONPATH: pythonPath } : {},
    obsolete: [SETTINGS_VARIABLE, WORKER_VARIABLE, "PYTHONPATH"],
  };
}

function usersOwnPythonPath(env: Environment): string[] {
  return env.PYTHONPATH ? env.PYTHONPATH.split(":").filter((entry) => entry !== HOOK_FOLDER) : [];
}
