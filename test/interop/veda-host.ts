import { execFileSync } from "node:child_process";
import { readdirSync, rmSync } from "node:fs";
import { resolve } from "node:path";
import { mountArguments, mountedEnvironment } from "../../src/sim/mount.js";
import type { Simulation } from "../../src/sim/simulation.js";
import { Tree } from "../../src/sim/tree.js";

// A host on which NEC's own libraries run, for the tests and the benchmark.

export const VEDA_ENVIRONMENT = resolve(".interop/veda");

export function vedaPackages(): string {
  return `${VEDA_ENVIRONMENT}/lib/${readdirSync(`${VEDA_ENVIRONMENT}/lib`)[0]}/site-packages`;
}

/** Builds the stand-in for AVEO, and `kernels.vso`, into a folder. */
export function buildStandIn(folder: string): void {
  const sources = "test/stand-ins/veo";
  const build = (...args: string[]) =>
    execFileSync("c++", ["-std=c++17", "-O1", "-fwrapv", "-Wall", "-Werror", "-shared", "-fPIC", ...args]);
  const linking = `-Wl,-soname,libveo.so.1,--version-script=${sources}/veo.map`;
  build(`${sources}/veo.cpp`, `${sources}/kernels.cpp`, linking, "-ldl", "-o", `${folder}/libveo.so.1`);
  build(`${sources}/user-kernels.cpp`, `${folder}/libveo.so.1`, "-o", `${folder}/kernels.vso`);
}

/** VEDA tells cards apart by their nodes' device numbers, so each borrows a harmless device of its own. */
const BORROWED = { null: "1:3", zero: "1:5", full: "1:7", urandom: "1:9" };

/** The command line that runs `command` with a simulated host's cards at the real paths, and with no network. */
export function onCards(
  root: string,
  standIn: string,
  command: readonly string[],
  env: Record<string, string> = {},
): string[] {
  const tree = new Tree(root);
  for (const [minor, [device, number]] of Object.entries(BORROWED)
    .slice(0, readdirSync(`${root}/sys/class/ve`).length)
    .entries()) {
    for (const path of [`/dev/ve${minor}`, `/sys/dev/char/${number}`]) rmSync(root + path, { force: true });
    tree.rawLink(`/dev/ve${minor}`, `/dev/${device}`);
    tree.link(`/sys/dev/char/${number}`, `/sys/class/ve/ve${minor}`);
    tree.file(`/sys/class/ve/ve${minor}/uevent`, `MAJOR=${number.replace(":", "\nMINOR=")}\n`);
  }
  const simulation = { root } as Simulation;
  const variables = {
    ...mountedEnvironment(simulation, { VIRTUAL_ENV: VEDA_ENVIRONMENT, LD_LIBRARY_PATH: standIn }),
    // Or udev would refuse a /sys that is not sysfs.
    SYSTEMD_DEVICE_VERIFY_SYSFS: "0",
    ...env,
  };
  const settings = Object.entries(variables).flatMap(([name, value]) => ["--setenv", name, value as string]);
  return ["bwrap", ...mountArguments(simulation, command, variables), ...settings, ...command];
}
