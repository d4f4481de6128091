import { existsSync, statSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import { ChipmuxError } from "../../../common/errors.js";
import type { Environment } from "../../../host/host.js";
import { pythonPackageFolders } from "../../../host/python.js";

// Finds NEC's libraries, and loads none of them.

const VEDA_SETTING = "CHIPMUX_VEDA_PATH";

const FROM_PYPI = "Run `pip install veda-tensors` in the active Python environment";

/** How to get each, by soname and in the order of loading. The wheels' files of other names are linker scripts. */
export const VEDA_LIBRARIES = {
  "libudev.so.1": "Install the system's libudev (libudev1 on Debian and Ubuntu, systemd-libs on RHEL)",
  "libveo.so.1": "Install NEC's AVEO (the package veoffload-aveo), which comes with VEOS and is in no wheel",
  "libtungl.so.0": FROM_PYPI,
  "libveda.so.2": FROM_PYPI,
  "libveda-tensors.so.0": FROM_PYPI,
};

export type VedaLibrary = keyof typeof VEDA_LIBRARIES;

/** Where the libraries lie beneath a folder of theirs, an installation of VEDA, or a Python environment's packages. */
const SUBFOLDERS = ["", "lib64", "tensors/lib64", "veda/lib64", "veda/tensors/lib64", "tungl/lib64"];

const NEC_INSTALLATIONS = [
  "/opt/nec/ve/share/veoffload-veda",
  "/usr/local/ve/veda",
  "/usr/local/ve/veda-tensors",
  "/opt/nec/ve/veos",
];

/** Looks in the setting, the active Python environment and NEC's locations. The system's loader may find what it lacks. */
export function locateVeda(env: Environment): Partial<Record<VedaLibrary, string>> {
  const roots = [...namedFolders(env), ...pythonPackageFolders(env), ...NEC_INSTALLATIONS];
  const folders = roots.flatMap((root) => SUBFOLDERS.map((subfolder) => join(root, subfolder)));
  const found = Object.keys(VEDA_LIBRARIES).map((name) => [name, folders.map((at) => join(at, name)).find(existsSync)]);
  return Object.fromEntries(found.filter(([, path]) => path));
}

/** The setting's entries. A library stands for its folder. */
export function namedFolders(env: Environment): string[] {
  const entries = (env[VEDA_SETTING] ?? "").split(":").map((entry) => entry.trim());
  return entries.filter(Boolean).map((entry) => {
    if (existsSync(entry)) return resolve(statSync(entry).isDirectory() ? entry : dirname(entry));
    const message = `${VEDA_SETTING} names "${entry}", which does not exist`;
    throw new ChipmuxError("NO_DRIVER", message, "Name the folders that hold NEC's libraries, or unset it.");
  });
}

export function fixFor(library: VedaLibrary): string {
  return `${VEDA_LIBRARIES[library]}, or add the folder of ${library} to ${VEDA_SETTING}.`;
}
