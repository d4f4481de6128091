import { messageOf } from "../../common/errors.js";
import { splitList } from "../../common/text.js";
import type { Host, PciFunction } from "../../host/host.js";
import { driverProblem, nodeProblem } from "../discovery.js";
import { CONTROL_NODE, type Gpu, type Instance, WSL_NODE } from "./gpu.js";
import { isOutOfReach, loadNvml, NvmlDevice, openNvml } from "./nvml.js";
import { narrowToInherited } from "./selection.js";
import { spareLockFiles } from "./spare-locks.js";

export const NVIDIA_PCI_VENDOR = 0x10de;
/** A card's audio and USB functions, and NVSwitches, are in other classes. */
const DISPLAY_CLASS = 0x03;
const ADDRESSES_VARIABLE = "CHIPMUX_CUDA_ADDRESSES";
const BARE = { model: "NVIDIA GPU", nodes: [] };

/** In PCI order. */
export async function discoverGpus(host: Host): Promise<Gpu[]> {
  const functions = host.pci(NVIDIA_PCI_VENDOR).filter(({ classCode = 0 }) => classCode >> 16 === DISPLAY_CLASS);
  const gpus = functions.length > 0 ? Promise.all(functions.map((pci) => gpuOnBus(host, pci))) : gpusOffBus(host);
  return narrowToInherited(host, await gpus);
}

/** Where sysfs lists no GPU, a job that sees only its own is told of the rest, so that the ids stay the host's. */
export function addressVariables(all: readonly Gpu[]): Record<string, string> {
  return { [ADDRESSES_VARIABLE]: all.map(({ pci }) => pci).join(",") };
}

async function gpuOnBus(host: Host, pci: PciFunction): Promise<Gpu> {
  const place = { pci: pci.address, numaNode: pci.numaNode };
  const unbound = { ...BARE, ...place, counted: false, unusable: driverProblem(pci, "nvidia") };
  // Where gVisor does show a GPU's function, it need not show its driver.
  const mayBeProxied = pci.driver === undefined && host.access(CONTROL_NODE) !== "missing";
  if (pci.driver !== "nvidia" && !mayBeProxied) return unbound;
  try {
    const nvml = await NvmlDevice.at(await openNvml(host), pci.address);
    return { ...(await describeGpu(host, nvml)), ...place, proxied: mayBeProxied };
  } catch (error) {
    if (mayBeProxied) return unbound;
    return { ...BARE, ...place, counted: isOutOfReach(error) ? false : "unknown", unusable: messageOf(error) };
  }
}

/** WSL2 and gVisor show no NVIDIA function in sysfs, so NVML is asked for the addresses. */
async function gpusOffBus(host: Host): Promise<Gpu[]> {
  const isWsl = host.access(WSL_NODE) !== "missing";
  if ((!isWsl && host.access(CONTROL_NODE) === "missing") || !loadNvml(host)) return [];
  const reachable = await NvmlDevice.all(await openNvml(host));
  const byAddress = new Map(await Promise.all(reachable.map(async (nvml) => [await nvml.pciAddress(), nvml] as const)));
  const addresses = [...new Set([...splitList(host.env[ADDRESSES_VARIABLE]), ...byAddress.keys()])].sort();
  const lockFiles = spareLockFiles(host);
  const describe = async (pci: string, index: number): Promise<Gpu> => {
    const nvml = byAddress.get(pci);
    if (!nvml) return { ...BARE, pci, counted: false, unusable: "it was not passed into this container or sandbox" };
    return { ...(await describeGpu(host, nvml, isWsl)), pci, lockFile: lockFiles[index], proxied: true };
  };
  return Promise.all(addresses.map(describe));
}

async function describeGpu(host: Host, nvml: NvmlDevice, isWsl = false): Promise<Gpu> {
  const uuid = await nvml.text("UUID");
  const minor = await nvml.number("MinorNumber");
  if (uuid === undefined || (minor === undefined && !isWsl)) {
    return { ...BARE, counted: "unknown", unusable: "NVML does not identify this GPU" };
  }
  const nodes = isWsl ? [] : [`/dev/nvidia${minor}`];
  const closed = nodeProblem(host, isWsl ? [WSL_NODE] : [...nodes, CONTROL_NODE]);
  const instances = await instancesOf(nvml);
  const isEmpty = instances?.length === 0;
  return {
    model: (await nvml.text("Name")) ?? BARE.model,
    nodes,
    ...(isWsl
      ? { commonNode: WSL_NODE, blindSpot: "WSL2 hides the GPU's users in Windows and other distributions" }
      : {}),
    memoryTotalBytes: (await nvml.memory())?.totalBytes,
    unusable: closed ?? (isEmpty ? "it is in MIG mode, and has no instance that this process may use" : undefined),
    details: instances ? { uuid, partitioned: true, instances: instances.length } : { uuid },
    counted: closed === undefined,
    uuid,
    nvml,
    instances,
  };
}

async function instancesOf(gpu: NvmlDevice): Promise<Instance[] | undefined> {
  const describe = async (nvml: NvmlDevice) => {
    const uuid = await nvml.text("UUID");
    const path = `${await nvml.number("GpuInstanceId")}/${await nvml.number("ComputeInstanceId")}`;
    return uuid === undefined ? [] : [{ uuid, path, nvml }];
  };
  const handles = await gpu.migDevices();
  return handles && (await Promise.all(handles.map(describe))).flat();
}
