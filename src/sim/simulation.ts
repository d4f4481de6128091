import {
  chmodSync,
  existsSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  realpathSync,
  rmSync,
  statSync,
} from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { ChipmuxError, errnoOf, orUndefined, usageError } from "../common/errors.js";
import { commandScript } from "../common/package.js";
import { shellJoin } from "../common/text.js";
import type { Environment } from "../host/host.js";
import { Machine } from "../host/machine.js";
import { cpu } from "../vendors/cpu/index.js";
import { readCapture, unpackCapture } from "./capture-file.js";
import { findProfile, type Profile } from "./profiles.js";
import { addDriverDecoys, hasGpus, withoutRealGpus } from "./real-gpus.js";
import { Tree } from "./tree.js";

/** What describes the real host or a lease on it, and would contradict the simulated one. */
const REAL_HOST_VARIABLES =
  /^(TPU_(?!LIBRARY_PATH)|MEGASCALE_|GCE_METADATA_|CHIPMUX_(LEASE|DEVICES|JOB|STATE_DIR|HISTORY_DIR|POOL|TPU_LAUNCH|TPU_PLATFORM|MBLT_))/;

/** Marks a finished host, so that a second shell can join it. */
const SUMMARY_FILE = "/run/simulation";

export interface Simulation {
  root: string;
  summary: string;
  identity?: Record<string, string>;
  remove(): void;
}

/**
 * @param source A profile's name, or the path of a capture.
 * @param folder Where to build it, or to find it built. The default is a new temporary folder.
 */
export function createSimulation(
  source: string,
  { folder, workerId }: { folder?: string; workerId?: number } = {},
): Simulation {
  const profile = isCapture(source) ? replayOf(source) : findProfile(source, workerId);
  const described = { summary: profile.summary, identity: profile.identity };
  if (folder !== undefined && orUndefined(() => readFileSync(folder + SUMMARY_FILE, "utf8")) === profile.summary) {
    return { ...described, root: realpathSync(folder), remove: () => {} };
  }
  const root = folder === undefined ? mkdtempSync(join(tmpdir(), "chipmux-sim-")) : emptyFolder(folder);
  const remove = () => rmSync(root, { recursive: true, force: true });
  try {
    chmodSync(root, 0o755);
    const tree = new Tree(root);
    for (const path of ["/dev", "/sys/bus/pci/devices"]) tree.folder(path);
    for (const path of ["/tmp", "/var/tmp", "/run/lock"]) tree.folder(path, 0o1777);
    tree.file("/run/bin/chipmux", commandInside(realpathSync(root)), 0o755);
    profile.build(tree);
    if (hasGpus(root)) addDriverDecoys(tree);
    if (!existsSync(`${root}/sys/devices/system/cpu`)) copyRealCores(tree);
    tree.file(SUMMARY_FILE, profile.summary);
  } catch (error) {
    remove();
    throw error;
  }
  return { root: realpathSync(root), ...described, remove };
}

export function simulatedEnvironment({ root }: Simulation, inherited: Environment): Record<string, string | undefined> {
  const base = hasGpus(root) ? withoutRealGpus(root, inherited) : inherited;
  const kept = Object.entries(base).filter(([name]) => !REAL_HOST_VARIABLES.test(name));
  return {
    ...Object.fromEntries(kept),
    CHIPMUX_ROOT: root,
    PATH: `${root}/run/bin:${inherited.PATH ?? "/usr/bin:/bin"}`,
  };
}

/**
 * Makes `chipmux` work inside, even from a checkout that was never installed. It names the root again for cron and systemd,
 * which are given `PATH` alone, and would otherwise lease real devices in a rehearsal.
 */
function commandInside(root: string): string {
  const command = shellJoin([process.execPath, commandScript()]);
  return `#!/bin/sh\n[ "\${CHIPMUX_ROOT+set}" ] || export CHIPMUX_ROOT=${shellJoin([root])}\nexec ${command} "$@"\n`;
}

/** No profile has a dot or a slash in its name. */
function isCapture(source: string): boolean {
  return /[/.]/.test(source) || (statSync(source, { throwIfNoEntry: false })?.isFile() ?? false);
}

function replayOf(path: string): Profile {
  const capture = readCapture(path);
  return { summary: `the host captured in ${path}`, build: (tree) => unpackCapture(capture, tree) };
}

function emptyFolder(folder: string): string {
  try {
    mkdirSync(folder, { recursive: true });
  } catch (error) {
    throw new ChipmuxError("BAD_FILE", `cannot create ${folder} (${errnoOf(error)})`, "Name another folder.");
  }
  if (readdirSync(folder).length > 0) throw usageError(`${folder} is not empty`, "Name a new or empty folder.");
  return folder;
}

/** The cores are the real ones, because jobs are really bound to them. */
function copyRealCores(tree: Tree): void {
  for (const { lockFile, details } of cpu.discover(new Machine({})) as Awaited<ReturnType<typeof cpu.discover>>) {
    tree.file(lockFile as string, `${details?.cpus}\n`);
  }
}
