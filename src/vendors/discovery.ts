import type { Host, PciFunction } from "../host/host.js";

export const GIB = 2 ** 30;

/** Why this user could not open one of `nodes`, if so. */
export function nodeProblem(host: Host, nodes: readonly string[]): string | undefined {
  for (const node of nodes) {
    const access = host.access(node);
    if (access === "missing") return `${node} does not exist; a container must be given it`;
    if (access === "denied") return `no permission to read and write ${node}`;
  }
  return undefined;
}

/** Why a PCI function has no node at all. */
export function driverProblem({ driver }: PciFunction, expected: string): string {
  if (driver === undefined) return `no driver is bound; it needs ${expected}`;
  if (expected.startsWith(driver)) return `its driver, ${driver}, has made no device node`;
  return `it is bound to ${driver}; it needs ${expected}`;
}

/** The number that ends a name such as `aries3`, if the whole name is `prefix` and a number. */
export function numberAfter(prefix: string, name: string): number | undefined {
  const digits = name.startsWith(prefix) ? name.slice(prefix.length) : "";
  return /^\d+$/.test(digits) ? Number(digits) : undefined;
}
