import { statSync } from "node:fs";
import { orUndefined } from "../common/errors.js";
import type { Machine } from "../host/machine.js";

export interface Openers {
  /** Node → pids. */
  byNode: Map<string, Set<number>>;
  /** The processes whose open files we were refused. */
  unreadable: Set<number>;
}

/** Who has each of these device nodes open. No node is opened: that could make a starting job fail. */
export function findOpeners(machine: Machine, nodes: readonly string[], pids?: readonly number[]): Openers {
  const byNode = new Map(nodes.map((node) => [node, new Set<number>()]));
  if (nodes.length === 0) return { byNode, unreadable: new Set() };

  const { live } = machine.processes;
  // A capture's links hold the paths of the host that it came from.
  const nodeAt = new Map(
    nodes.flatMap((node) => [machine.path(node), ...(live ? [] : [node])].map((at) => [at, node])),
  );
  const { openers, unreadable } = machine.processes.openFiles(new Set(nodeAt.keys()), pids);
  for (const [path, descriptors] of openers) {
    const named = nodeAt.get(path) as string;
    for (const { pid, fd } of descriptors) {
      // In a container or under --isolate a node may go by another node's name.
      const opened = live ? identityOf(`/proc/${pid}/fd/${fd}`) : undefined;
      const actual = opened && [named, ...nodes].find((node) => identityOf(machine.path(node)) === opened);
      byNode.get(actual || named)?.add(pid);
    }
  }
  return { byNode, unreadable };
}

function identityOf(path: string): string | undefined {
  const stats = orUndefined(() => statSync(path));
  return stats && (stats.isCharacterDevice() ? `device ${stats.rdev}` : `file ${stats.dev} ${stats.ino}`);
}
