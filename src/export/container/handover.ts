import { existsSync } from "node:fs";
import { groupBy } from "../../common/collections.js";
import { ChipmuxError } from "../../common/errors.js";
import type { Machine } from "../../host/machine.js";
import { readClaims, stateFolder } from "../../inventory/claims.js";
import { kindOf, parseDeviceIds } from "../../inventory/discovery.js";
import { loadVendors } from "../../inventory/registry.js";
import { leaseVariable } from "../../lease/attach.js";
import { resolveRequest } from "../../lease/request.js";
import { type ContainerNeeds, containerNeeds, type NeedsOptions } from "./needs.js";

// What to give a container that is about to start on this host.

type HandoverOptions = Omit<NeedsOptions, "isolated">;

/** Refuses what a lease would be refused, but takes none. */
export async function handOverDevices(
  machine: Machine,
  typedIds: readonly string[],
  options: HandoverOptions,
): Promise<ContainerNeeds> {
  const ids = parseDeviceIds(typedIds);
  for (const devices of groupBy(ids, kindOf).values()) await resolveRequest(machine, { ...options, devices });
  return withoutMissingMounts(machine, await containerNeeds(machine, ids, options));
}

/** For the innermost lease of each kind that the machine's environment names. */
export async function handOverLease(machine: Machine, options: HandoverOptions): Promise<ContainerNeeds> {
  const { leases } = readClaims(machine);
  const current = (await loadVendors(machine)).flatMap(({ kind }) => {
    const variable = leaseVariable(kind);
    const lease = leases.find(({ id }) => id === machine.env[variable]);
    return lease ? { ...lease, variable } : [];
  });
  if (current.length === 0) {
    const ended = machine.env.CHIPMUX_LEASE;
    const cause = ended ? `lease ${ended} has ended or has no record` : "this is not running under a lease";
    const fix = "Name some with --devices, or lease and run in one step: chipmux container -- docker run IMAGE";
    throw new ChipmuxError("NO_SUCH_LEASE", `there are no devices to hand over: ${cause}`, fix);
  }
  const needs = await containerNeeds(
    machine,
    current.flatMap(({ devices }) => devices),
    options,
  );
  // With the records, a chipmux inside subdivides the lease. Without them it would wait for the lease to end.
  const records = stateFolder(machine);
  const variables = Object.fromEntries(current.map(({ variable, id }) => [variable, id]));
  return withoutMissingMounts(machine, {
    ...needs,
    env: { ...needs.env, ...variables, CHIPMUX_STATE_DIR: records },
    mounts: [...needs.mounts, { hostPath: records, containerPath: records, readOnly: false }],
  });
}

export function withoutMissingMounts(machine: Machine, needs: ContainerNeeds): ContainerNeeds {
  const missing = needs.mounts.filter(({ hostPath }) => !existsSync(hostPath));
  for (const { containerPath } of missing) machine.warn(`the runtime expects ${containerPath}, which this host lacks`);
  return { ...needs, mounts: needs.mounts.filter((mount) => !missing.includes(mount)) };
}
