import { spawnSync } from "node:child_process";
import { existsSync, readdirSync, readlinkSync } from "node:fs";
import { dirname, join } from "node:path";
import { ChipmuxError, orUndefined } from "../common/errors.js";
import { findExecutable } from "../host/executables.js";
import type { Environment } from "../host/host.js";
import type { Machine } from "../host/machine.js";
import { discover, type FoundDevice, idsOf } from "../inventory/discovery.js";
import type { Grant } from "../lease/grant.js";
import { changesUnderIsolation, type Enclosure } from "./enclosing-leases.js";

/** bubblewrap exits with the command. The namespace lasts until its last process has gone, or its init is killed. */
const NAMESPACE = ["--dev-bind", "/", "/", "--unshare-pid", "--proc", "/proc"];
/** One that ends with the command, and with us: no survivor is possible. */
export const SANDBOX = [...NAMESPACE, "--die-with-parent"];

/** What bubblewrap's `--dev` provides by itself. */
const BASIC_DEVICES = "console core fd full null ptmx pts random stderr stdin stdout tty urandom zero".split(" ");

/** Runs commands under bubblewrap, where the nodes of unleased devices do not exist. */
export interface Isolation {
  /** The command line that runs `command` isolated. It expects to be started with `signals` blocked. */
  wrap(command: readonly string[], grant: Grant, signals: readonly NodeJS.Signals[]): string[];
}

/** Fails now, rather than after a wait in the queue, if this host cannot isolate. */
export async function prepareIsolation(machine: Machine): Promise<Isolation> {
  const bwrap = requireBubblewrap(machine.env, "--isolate");
  const trial = spawnSync(bwrap, [...SANDBOX, "--", ...withSignalsRestored(["/bin/true"], ["SIGINT"])], {
    encoding: "utf8",
  });
  if (trial.status !== 0) {
    const fix = "It needs user namespaces, and coreutils 8.31 or later. Without --isolate the lease still holds.";
    throw new ChipmuxError("CANNOT_ISOLATE", `bubblewrap does not work here: ${trial.stderr?.trim()}`, fix);
  }
  const accelerators = await discover(machine);
  const changes = await changesUnderIsolation(machine, accelerators);
  return {
    wrap: (command, grant, signals) => {
      const enclosing = [...changes].flatMap(([vendor, change]) => (vendor === grant.request.vendor ? [] : change));
      const variables = enclosing.flatMap(({ env, unset = [] }) => [
        ...unset.flatMap((name) => ["--unsetenv", name]),
        ...Object.entries(env).flatMap((entry) => ["--setenv", ...entry]),
      ]);
      const mounts = hidingMounts(
        machine,
        foreignNodes(accelerators, grant, enclosing),
        Object.assign({}, ...[...enclosing, grant.attachment].map(({ nodeAliases }) => nodeAliases)),
      );
      return [bwrap, ...NAMESPACE, ...mounts, ...variables, "--", ...withSignalsRestored(command, signals)];
    },
  };
}

export function requireBubblewrap(env: Environment, flag: string): string {
  const bwrap = findExecutable("bwrap", env);
  if (bwrap) return bwrap;
  throw new ChipmuxError("CANNOT_ISOLATE", `${flag} needs bubblewrap`, "Install it: sudo apt install bubblewrap");
}

/** bubblewrap would die of a Ctrl-C and take the job with it, so it runs with signals blocked, and `env` lifts that. */
export function withSignalsRestored(command: readonly string[], signals: readonly NodeJS.Signals[]): string[] {
  // env would take a program whose name holds "=" for a variable.
  const program = command[0]?.includes("=") ? ["/bin/sh", "-c", 'exec "$@"', "sh", ...command] : command;
  return ["/usr/bin/env", `--default-signal=${signals.join(",")}`, "--", ...program];
}

/** Devices of another kind stay if an enclosing lease has them. */
function foreignNodes(accelerators: FoundDevice[], grant: Grant, enclosing: Enclosure[]): string[] {
  const ours = idsOf([grant, ...enclosing].flatMap(({ devices }) => devices));
  return [...accelerators, ...grant.request.all].flatMap(({ id, device }) => (ours.includes(id) ? [] : device.nodes));
}

/** Rebuilds each folder without the hidden nodes. Masking them is not enough: libtpu would still count them. */
function hidingMounts(machine: Machine, nodes: string[], aliases: Record<string, string>): string[] {
  // A simulated host may also be mounted at the real paths, and its jobs have no business with real nodes there.
  return [...new Set([machine.root, ""])].flatMap((root) => {
    const renamed = Object.entries(aliases).filter(([, node]) => existsSync(root + node));
    const hidden = [...nodes, ...renamed.flat()].map((node) => root + node).filter((path) => existsSync(path));
    const folders = [...new Set(hidden.map(dirname))].sort();
    return [
      ...folders.flatMap((folder) => rebuildFolder(folder, hidden)),
      ...renamed.flatMap(([alias, node]) => ["--dev-bind", root + node, root + alias]),
    ];
  });
}

/** bubblewrap arguments that replace `folder` with one that has everything but the `hidden` paths. */
function rebuildFolder(folder: string, hidden: readonly string[]): string[] {
  const isDev = folder === "/dev";
  const kept = readdirSync(folder)
    .filter((name) => !(isDev && BASIC_DEVICES.includes(name)))
    .map((name) => join(folder, name))
    .filter((path) => !hidden.includes(path));
  return [isDev ? "--dev" : "--tmpfs", folder, ...kept.flatMap((path) => copyEntry(path, path))];
}

export function copyEntry(from: string, to: string): string[] {
  const target = orUndefined(() => readlinkSync(from));
  return target === undefined ? ["--dev-bind-try", from, to] : ["--symlink", target, to];
}
