import { existsSync, readdirSync } from "node:fs";
import { resolve } from "node:path";
import { packagePath } from "../common/package.js";
import type { Environment } from "../host/host.js";
import { copyEntry, SANDBOX } from "../job/isolate.js";
import type { Simulation } from "./simulation.js";

/** Parts of the real `/sys` that runtimes read about the CPU and memory. */
const REAL_SYSFS = ["/sys/devices/system", "/sys/fs", "/sys/kernel/mm"];

/**
 * bubblewrap's arguments for putting a simulated host at the real paths, for programs that know nothing of
 * `CHIPMUX_ROOT`, such as libtpu. The network has loopback only, so none of them can ask a cloud for metadata.
 */
export function mountArguments({ root }: Simulation, command: readonly string[], env: Environment): string[] {
  const bind = (from: string, to = from) => ["--bind", from, to];
  return [
    ...SANDBOX,
    ...["--unshare-net", "--dev", "/dev"],
    ...readdirSync(`${root}/dev`).flatMap((name) => copyEntry(`${root}/dev/${name}`, `/dev/${name}`)),
    ...bind(`${root}/sys`, "/sys"),
    ...REAL_SYSFS.filter(existsSync).flatMap((path) => bind(path)),
    // VEOS keeps its sockets there.
    ...["--bind-try", `${root}/var/opt`, "/var/opt"],
    // The real /tmp may hold a real libtpu's lock.
    ...bind(`${root}/tmp`, "/tmp"),
    ...neededFromTmp([root, ...command], env).flatMap((path) => bind(path)),
  ];
}

export function mountedEnvironment({ root, identity = {} }: Simulation, env: Environment): Environment {
  // libtpu reads no local file, so the identity goes in variables, as on GKE.
  const variables = Object.entries(identity).map(([name, value]) => [`TPU_${name}`, value]);
  const stateFolder = `${root}/run/lock/chipmux`;
  return {
    ...env,
    ...Object.fromEntries(variables),
    TPU_SKIP_MDS_QUERY: "1",
    CHIPMUX_ROOT: "/",
    CHIPMUX_STATE_DIR: stateFolder,
    CHIPMUX_HISTORY_DIR: `${root}/var/tmp`,
  };
}

/** The entries of the real `/tmp` that the command, its environment or chipmux itself point into. */
function neededFromTmp(words: readonly string[], env: Environment): string[] {
  const mentions = [process.cwd(), process.execPath, packagePath(), ...words, ...Object.values(env)].join(" ");
  const entries = [...mentions.matchAll(/(?<![\w./-])\/tmp\/[^/:\s'"]+/g)].map(([path]) => resolve(path));
  return [...new Set(entries)].filter(
    (path) => existsSync(path) && !path.includes("libtpu_lockfile") && path !== "/tmp",
  );
}
