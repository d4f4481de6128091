import { ChipmuxError, orUndefined } from "../../../common/errors.js";
import { loadLibrary } from "../../../host/native.js";
import type { Target } from "../../driver.js";
import type { NamedValues } from "./api/named-values.js";
import { Plugin } from "./api/plugin.js";
import { Client } from "./client.js";
import { noSuchDevice, PjrtDevice } from "./device.js";
import { locateDevicePlugin, XLA_CUDA } from "./locate.js";

// XLA keeps a GPU's context, in a cache that nothing empties, until the process ends. Releasing it behind XLA's back
// would leave that cache dangling. The memory does go back when a client ends, so each open GPU has a client of its own.

/**
 * Left to itself, the plugin reserves three quarters of each GPU's memory at once, and never uses more. Its pool does
 * not shrink, so a little is kept out of it for CUDA's context, kernels and libraries.
 */
const MEMORY_OPTIONS = { preallocate: false, memory_fraction: { float: 0.95 } };

/** Before this version of the API, every client of a process gets the GPUs that the first one asked for. */
const FIRST_WITH_SEPARATE_CLIENTS = 118;

/** For each open GPU, those that may be opened beside it, or else all. */
const reaches = new WeakMap<PjrtDevice, number[] | undefined>();

/**
 * Meshes share a further client, over all the GPUs within reach of the first. XLA keeps its communicators for the
 * whole process, by the ids that a client gives its devices, so a later client must have the same GPUs.
 */
const meshesByPlugin = new Map<Plugin, { visible?: number[]; client?: Client }>();

export function openGpu(target: Target): PjrtDevice {
  const { id, lease } = target;
  const plugin = Plugin.start(locateDevicePlugin(XLA_CUDA, target));
  const { status, answer: ordinal } = findOrdinal(lease?.pci);
  if (ordinal === undefined) {
    const reason = status === undefined ? "libcuda.so.1 would not load" : `CUDA gave error ${status}`;
    const fix = "Check NVIDIA's driver with nvidia-smi, and that CUDA_VISIBLE_DEVICES does not hide this GPU.";
    throw new ChipmuxError("DEVICE_UNUSABLE", `${id} cannot be reached: ${reason}`, fix);
  }
  const others = (lease?.otherPci ?? []).flatMap((pci) => findOrdinal(pci).answer ?? []);
  return openOrdinal(plugin, id, ordinal, [ordinal, ...others]);
}

/** For `pjrt:N`, which has no lease to go by. */
export function openNthGpu(plugin: Plugin, id: string, ordinal: number): PjrtDevice {
  try {
    return openOrdinal(plugin, id, ordinal);
  } catch (error) {
    const { answer: count } = askCuda("int cuDeviceGetCount(void *count)");
    throw count !== undefined && ordinal >= count ? noSuchDevice(plugin, ordinal, count) : error;
  }
}

/** @param withinReach The GPUs that may be opened later, or else all. Each that a client is given gets a context. */
function openOrdinal(plugin: Plugin, id: string, ordinal: number, withinReach?: number[]): PjrtDevice {
  const visible = plugin.minorVersion >= FIRST_WITH_SEPARATE_CLIENTS ? [ordinal] : withinReach;
  const client = new Client(plugin, optionsFor(visible));
  // The caller refuses another kind of plugin, by its platform.
  if (!plugin.isForGpus && client.platform !== "cuda") return new PjrtDevice(client, 0);
  // The version only decides what to ask for. Where the work goes depends on what the client says that it has.
  const device = gpuOf(client, ordinal);
  if (device) {
    reaches.set(device, withinReach);
    return device;
  }
  client.uses.release();
  throw new ChipmuxError(
    "DEVICE_UNUSABLE",
    `${plugin.path} has started without ${id}, and cannot add a GPU in this process`,
    "Lease all the GPUs first, with `chipmux run --chips N` or lease(), or install the plugin of JAX 0.12.1 or later.",
  );
}

function gpuOf(client: Client, ordinal: number): PjrtDevice | undefined {
  const index = client.devices.findIndex(
    ({ handle }) =>
      client.plugin.call("Device_LocalHardwareId", { device: handle }).number("local_hardware_id") === ordinal,
  );
  return index < 0 ? undefined : new PjrtDevice(client, index, ordinal);
}

/** The same GPUs, as devices of one client. The caller gets one of its uses. */
export function gpusForMesh(members: readonly PjrtDevice[]): PjrtDevice[] {
  const client = clientForMeshes(members);
  const devices = members.flatMap(({ ordinal }) => gpuOf(client, ordinal as number) ?? []);
  if (devices.length === members.length) return devices;
  client.uses.release();
  throw new ChipmuxError(
    "OUTSIDE_LEASE",
    "an earlier Mesh has started without one of these GPUs, and none can be added in this process",
    "Lease all the GPUs first, with `chipmux run --chips N` or lease().",
  );
}

function clientForMeshes(members: readonly PjrtDevice[]): Client {
  const { plugin } = members[0] as PjrtDevice;
  const meshes = meshesByPlugin.get(plugin) ?? { visible: reachOf(members) };
  meshes.client?.uses.retain();
  meshes.client ??= new Client(plugin, optionsFor(meshes.visible), () => {
    meshes.client = undefined;
  });
  meshesByPlugin.set(plugin, meshes);
  return meshes.client;
}

/** Undefined for all. */
function reachOf(members: readonly PjrtDevice[]): number[] | undefined {
  const lists = members.map((member) => reaches.get(member));
  return lists.includes(undefined) ? undefined : [...new Set((lists as number[][]).flat())];
}

function optionsFor(visible: number[] | undefined): NamedValues {
  return { ...MEMORY_OPTIONS, ...(visible && { visible_devices: visible }) };
}

/** CUDA numbers the GPUs in its own way, and by an environment that it reads only once. So it is asked. */
function findOrdinal(pci: string | undefined) {
  return askCuda("int cuDeviceGetByPCIBusId(void *device, const char *address)", pci);
}

/** Calls a function whose first argument receives an integer. There is no status if the library is missing. */
function askCuda(prototype: string, ...args: unknown[]): { status?: number; answer?: number } {
  const answer = new Int32Array(1);
  const status = orUndefined(() => {
    const cuda = loadLibrary("libcuda.so.1");
    return cuda.bind("int cuInit(uint32_t flags)")(0) || cuda.bind(prototype)(answer, ...args);
  });
  return { status, answer: status === 0 ? answer[0] : undefined };
}
