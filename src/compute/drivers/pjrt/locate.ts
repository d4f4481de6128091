import { existsSync, realpathSync } from "node:fs";
import { join } from "node:path";
import { ChipmuxError } from "../../../common/errors.js";
import type { Environment } from "../../../host/host.js";
import { pythonPackageFolders } from "../../../host/python.js";
import type { Target } from "../../driver.js";
import { refuseIfSimulated } from "../simulated.js";

export interface PluginSource {
  /** What the plugin is called in a message. */
  name: string;
  setting: string;
  /** Paths within a Python environment's packages, then absolute ones. */
  places: readonly string[];
  install: string;
}

export const LIBTPU: PluginSource = {
  name: "libtpu",
  setting: "TPU_LIBRARY_PATH",
  places: ["libtpu/libtpu.so", "/lib/libtpu.so", "/usr/lib/libtpu.so"],
  install: "pip install libtpu",
};

export const XLA_CUDA: PluginSource = {
  name: "XLA's CUDA plugin",
  setting: "CHIPMUX_CUDA_PLUGIN",
  places: ["jax_plugins/xla_cuda13/xla_cuda_plugin.so", "jax_plugins/xla_cuda12/xla_cuda_plugin.so"],
  install: 'pip install "jax[cuda13]"',
};

/** It is never searched for, since that could end on the CPU unasked. */
export const ANY_PLUGIN: PluginSource = {
  name: "a PJRT plugin",
  setting: "CHIPMUX_PJRT_PLUGIN",
  places: [],
  install: "pip install xla-cpu-pjrt, for the CPU",
};

/** @param named The caller's choice, which comes before the setting. */
export function locatePlugin(
  { name, setting, places, install }: PluginSource,
  env: Environment,
  named?: string,
): string {
  const chosen = named ?? (env[setting]?.trim() || undefined);
  const path = chosen ?? search(places, env);
  if (path && existsSync(path)) return realpathSync(path);
  const origin = named === undefined ? setting : "the plugin option";
  const message =
    chosen === undefined ? `${name} is needed, but was not found` : `${origin} is "${chosen}", which does not exist`;
  throw new ChipmuxError("NO_DRIVER", message, `Install it (${install}), or set ${setting} to its path.`);
}

/** For a device that chipmux has found. */
export function locateDevicePlugin(source: PluginSource, { id, env, plugin }: Target): string {
  const path = locatePlugin(source, env, plugin);
  if (plugin === undefined && !env[source.setting]) refuseIfSimulated(id, env);
  return path;
}

function search(places: readonly string[], env: Environment): string | undefined {
  const inPackages = places.filter((place) => !place.startsWith("/"));
  for (const folder of inPackages.length > 0 ? pythonPackageFolders(env) : []) {
    const found = inPackages.map((place) => join(folder, place)).find(existsSync);
    if (found) return found;
  }
  return places.find((place) => place.startsWith("/") && existsSync(place));
}
