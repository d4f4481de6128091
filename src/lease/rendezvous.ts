import * as v from "valibot";
import { orUndefined } from "../common/errors.js";
import type { Environment } from "../host/host.js";
import type { FoundDevice } from "../inventory/discovery.js";
import { loadVendors } from "../inventory/registry.js";
import { portsOf } from "./ports.js";
import type { Request } from "./request.js";

// Where a job's processes meet. JAX and torch each have one default port for the whole host, so a job that is by itself
// gets ports of its own. One that is part of something larger must keep those that its peers expect.

/** Tells a nested lease which variables are chipmux's doing rather than the user's. */
export const RENDEZVOUS_VARIABLE = "CHIPMUX_RENDEZVOUS";
export const PORT_VARIABLES = ["MASTER_PORT", "PET_MASTER_PORT", "JAX_COORDINATOR_PORT"];

/** Set by torchrun, Slurm, Open MPI and MPICH in each process that they start. */
const RANK_COUNTS = ["WORLD_SIZE", "SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE"];
const HOST_COUNTS = ["NNODES", "PET_NNODES"];
const MASTER_ADDRESSES = ["MASTER_ADDR", "PET_MASTER_ADDR"];
const LOOPBACK = /^(localhost|127(\.\d+){3}|\[?::1\]?)$/i;
const ONE_HOST = /^1(:1)?$/;
const HOST_COUNT_IN_COMMAND = /(?:--nnodes[ =]+|NNODES=)['"]?([^\s'";]+)/g;
const MPI_ON_HOSTS = /\bmpi(run|exec)\b.* (-H|--?(hosts?|hostfile|machinefile))\b/;

const rendezvousSchema = v.object({
  /** What was set, so that a value which the user has changed since is known for the user's. */
  set: v.record(v.string(), v.string()),
  /** The first device of each enclosing lease that has ports. */
  devices: v.array(v.string()),
  /** Whom the job meets, if not only itself. */
  peers: v.optional(v.picklist(["slice", "others"])),
});
type Rendezvous = v.InferOutput<typeof rendezvousSchema>;

type Variables = Record<string, string>;

export interface RendezvousChanges {
  env: Variables;
  unset: string[];
}

export async function rendezvousFor(
  { machine, vendor, all, joinSlice }: Pick<Request, "machine" | "vendor" | "all" | "joinSlice">,
  first: FoundDevice,
  command: string,
): Promise<RendezvousChanges> {
  const outer = readRendezvous(machine.env);
  const ours = Object.keys(outer.set).filter((name) => machine.env[name] === outer.set[name]);
  const users = Object.fromEntries(Object.entries(machine.env).filter(([name]) => !ours.includes(name)));
  const replaceOurs = (rendezvous: Rendezvous) => ({
    env: { ...rendezvous.set, [RENDEZVOUS_VARIABLE]: JSON.stringify(rendezvous) },
    unset: ours.filter((name) => !(name in rendezvous.set)),
  });
  // Devices that could join a slice, and do not, are a slice of their own, even inside a job that has peers.
  const isSetApart = vendor.slice !== undefined && !joinSlice;
  if (outer.peers === "slice" && !isSetApart) return { env: {}, unset: [] };
  if (joinSlice) return replaceOurs({ set: {}, devices: outer.devices, peers: "slice" });

  const index = all.findIndex(({ id }) => id === first.id);
  const level = outer.devices.filter((id) => id === first.id).length;
  const ports = portsOf(await loadVendors(machine), vendor, index, level);
  const devices = [...outer.devices, first.id];
  const jax = whereUnset(users, { JAX_COORDINATOR_PORT: String(ports.jax) });
  const isRank = isOneOfSeveralRanks(users);
  if (isRank || outer.peers === "others" || spansHosts(users, command)) {
    // Ranks that were started under one lease have its ports in common. Hosts have not.
    const common = isRank ? Object.fromEntries(ours.map((name) => [name, outer.set[name] as string])) : {};
    return replaceOurs({ set: { ...common, ...(isSetApart && jax) }, devices, peers: "others" });
  }
  // torchrun reads only the second, and everything else only the first.
  const port = users.MASTER_PORT || users.PET_MASTER_PORT || String(ports.torch);
  return replaceOurs({ set: { ...whereUnset(users, { MASTER_PORT: port, PET_MASTER_PORT: port }), ...jax }, devices });
}

/** The variables with which a rank of a slice meets the others, marked as chipmux's own. */
export function sliceRendezvous(set: Variables): Variables {
  return { ...set, [RENDEZVOUS_VARIABLE]: JSON.stringify({ set, devices: [], peers: "slice" } satisfies Rendezvous) };
}

function readRendezvous(env: Environment): Rendezvous {
  return (
    orUndefined(() => v.parse(rendezvousSchema, JSON.parse(env[RENDEZVOUS_VARIABLE] ?? ""))) ?? { set: {}, devices: [] }
  );
}

function whereUnset(env: Environment, variables: Variables): Variables {
  return Object.fromEntries(Object.entries(variables).filter(([name]) => !env[name]));
}

function isOneOfSeveralRanks(env: Environment): boolean {
  return RANK_COUNTS.some((name) => Number(env[name]) > 1);
}

function spansHosts(env: Environment, command: string): boolean {
  const inCommand = [...command.matchAll(HOST_COUNT_IN_COMMAND)].map(([, count]) => count as string);
  const counts = inCommand.length > 0 ? inCommand : HOST_COUNTS.flatMap((name) => env[name] || []);
  if (counts.length > 0) return counts.some((count) => !ONE_HOST.test(count));
  // JAX finds the other pods of an indexed Kubernetes job by itself.
  if (env.JOB_COMPLETION_INDEX || MPI_ON_HOSTS.test(command)) return true;
  return MASTER_ADDRESSES.some((name) => env[name] && !LOOPBACK.test(env[name]));
}
