import { range } from "../common/collections.js";
import type { Environment } from "../host/host.js";
import { sliceRendezvous } from "../lease/rendezvous.js";
import { parseAcceleratorType } from "../vendors/tpu/accelerator-type.js";
import { boundsVariables, metricsPorts, type SelectedChip, selectionVariables } from "../vendors/tpu/selection.js";
import { parseSides } from "../vendors/tpu/shapes.js";
import { parseHosts } from "../vendors/tpu/slice-settings.js";
import type { Coordinator, Place, Plan } from "./protocol.js";

/** As ray-tpu and Levanter have it. */
const MEGASCALE_PORT = 8081;
/** torch_xla's, for the first chip of a host. */
const FIRST_PROCESS_PORT = 8476;

type Layout = Pick<Plan, "shape" | "slices" | "replicas" | "perChip">;

/** The hosts whose ranks work together: those of every slice, or of one replica. */
interface World {
  hosts: number;
  /** This host's position among them. */
  hostIndex: number;
  /** Where PyTorch's ranks meet. */
  master: { MASTER_ADDR: string; MASTER_PORT: string };
}

/** The first rank of a host, as output and results are numbered: slice by slice, across replicas too. */
export function firstRank({ perChip }: Layout, { sliceId, worker, addresses }: Place, chips: number): number {
  return (sliceId * addresses.length + worker) * (perChip ? chips : 1);
}

/** @param inherited On GKE it names the slice's hosts already. */
export function workerVariables({ worker, addresses }: Pick<Place, "worker" | "addresses">, inherited: Environment) {
  const named = parseHosts(inherited.TPU_WORKER_HOSTNAMES) ?? [];
  const fits = [named.length, new Set(named).size].includes(addresses.length);
  const hosts = fits ? (inherited.TPU_WORKER_HOSTNAMES as string) : addresses.join(",");
  return { TPU_WORKER_ID: String(worker), TPU_WORKER_HOSTNAMES: hosts };
}

/** What tells each rank of a host its place, on top of the lease's environment. An undefined value unsets. */
export function rankVariables(
  layout: Layout,
  place: Place,
  coordinator: Coordinator,
  chips: readonly SelectedChip[],
  inherited: Environment,
): Environment[] {
  const { sliceId, worker, addresses, attempt } = place;
  const slices = layout.replicas ? 1 : layout.slices;
  const world: World = {
    hosts: slices * addresses.length,
    hostIndex: (slices > 1 ? sliceId * addresses.length : 0) + worker,
    master: { MASTER_ADDR: coordinator.address, MASTER_PORT: String(coordinator.torch) },
  };
  const ranks = layout.perChip
    ? perChipVariables(layout, place, world, chips)
    : [perHostVariables(place, world, inherited)];
  const shared = {
    CHIPMUX_WORLD_SIZE: String(world.hosts * ranks.length),
    CHIPMUX_SLICE_ID: String(sliceId),
    CHIPMUX_COORDINATOR: `${coordinator.address}:${coordinator.jax}`,
    CHIPMUX_ATTEMPT: String(attempt),
    JAX_COORDINATOR_ADDRESS: `${coordinator.address}:${coordinator.jax}`,
    ...multisliceVariables(slices, sliceId, coordinator),
  };
  return ranks.map((own) => ({ ...shared, ...own }));
}

/** A program on one slice would wait for ever with these set, so there they are unset. */
function multisliceVariables(slices: number, sliceId: number, { address }: Coordinator): Environment {
  const ifSeveral = (value: string | number) => (slices > 1 ? String(value) : undefined);
  return {
    MEGASCALE_COORDINATOR_ADDRESS: ifSeveral(`${address}:${MEGASCALE_PORT}`),
    MEGASCALE_PORT: ifSeveral(MEGASCALE_PORT),
    MEGASCALE_NUM_SLICES: ifSeveral(slices),
    MEGASCALE_SLICE_ID: ifSeveral(sliceId),
  };
}

function perHostVariables(place: Place, { hosts, hostIndex, master }: World, inherited: Environment): Environment {
  const torchrun = {
    PET_NNODES: String(hosts),
    PET_NODE_RANK: String(hostIndex),
    PET_MASTER_ADDR: master.MASTER_ADDR,
    PET_MASTER_PORT: master.MASTER_PORT,
  };
  return {
    CHIPMUX_RANK: String(hostIndex),
    ...workerVariables(place, inherited),
    ...sliceRendezvous({ ...master, ...torchrun }),
  };
}

function perChipVariables(
  { shape }: Layout,
  { worker, addresses, topology }: Place,
  { hosts, hostIndex, master }: World,
  chips: readonly SelectedChip[],
): Environment[] {
  const perHost = chips.length;
  const [x, y, z = 1] = parseSides(topology) ?? parseAcceleratorType(shape.type).topology;
  const processes = addresses.flatMap((address) =>
    range(perHost).map((local) => ({ address, port: FIRST_PROCESS_PORT + local })),
  );
  const peers = {
    ...boundsVariables("1,1,1", [x, y, z].join(",")),
    TPU_PROCESS_ADDRESSES: processes.map(({ address, port }) => `${address}:${port}`).join(","),
    // Each process counts as a worker, as where GKE puts several containers on a host. JAX takes its id from that.
    TPU_WORKER_HOSTNAMES: processes.map(({ address }) => address).join(","),
    LOCAL_WORLD_SIZE: String(perHost),
    PJRT_LOCAL_PROCESS_COUNT: String(perHost),
  };
  return chips.map((chip, local) => {
    const [inWorld, inSlice] = [String(hostIndex * perHost + local), String(worker * perHost + local)];
    return {
      ...peers,
      ...selectionVariables([chip]),
      CHIPMUX_RANK: inWorld,
      ...sliceRendezvous({ ...master, WORLD_SIZE: String(hosts * perHost), RANK: inWorld }),
      LOCAL_RANK: String(local),
      PJRT_LOCAL_PROCESS_RANK: String(local),
      CLOUD_TPU_TASK_ID: inSlice,
      TPU_WORKER_ID: inSlice,
      TPU_PROCESS_PORT: String(FIRST_PROCESS_PORT + local),
      TPU_RUNTIME_METRICS_PORTS: metricsPorts(chip.chip).join(","),
    };
  });
}
