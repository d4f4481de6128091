import { messageOf } from "../../common/errors.js";
import type { Host, PciFunction } from "../../host/host.js";
import { driverProblem, inOwnNamespace, nodeProblem } from "../support.js";
import type { Attachment, AttachRequest, Vendor, VendorDevice } from "../vendor.js";
import { NvmlDevice, openNvml } from "./nvml.js";

const NVIDIA_PCI_VENDOR = 0x10de;
/** A card's audio and USB functions, and NVSwitches, are in other classes. */
const DISPLAY_CLASS = 0x03;
const CONTROL_NODE = "/dev/nvidiactl";

interface Gpu extends VendorDevice {
  uuid?: string;
  nvml?: NvmlDevice;
}

function discoverGpus(host: Host): Promise<Gpu[]> {
  const functions = host.pci(NVIDIA_PCI_VENDOR).filter(({ classCode = 0 }) => classCode >> 16 === DISPLAY_CLASS);
  return Promise.all(functions.map((pci) => describeGpu(host, pci)));
}

async function describeGpu(host: Host, pci: PciFunction): Promise<Gpu> {
  const bare = { model: "NVIDIA GPU", pci: pci.address, nodes: [], numaNode: pci.numaNode };
  if (pci.driver !== "nvidia") return { ...bare, unusable: driverProblem(pci, "nvidia") };
  try {
    const nvml = await NvmlDevice.at(await openNvml(host), pci.address);
    const uuid = await nvml.text("UUID");
    const minor = await nvml.minorNumber();
    if (uuid === undefined || minor === undefined) return { ...bare, unusable: "NVML does not identify this GPU" };
    const nodes = [`/dev/nvidia${minor}`];
    return {
      ...bare,
      model: (await nvml.text("Name")) ?? bare.model,
      nodes,
      memoryTotalBytes: (await nvml.memory())?.totalBytes,
      unusable: nodeProblem(host, [...nodes, CONTROL_NODE]),
      details: { uuid },
      uuid,
      nvml,
    };
  } catch (error) {
    return { ...bare, unusable: messageOf(error) };
  }
}

function attachGpus(host: Host, { devices, isolated }: AttachRequest<Gpu>): Attachment {
  const uuids = devices.map(({ uuid }) => uuid).join(",");
  return {
    env: {
      // By UUID, because CUDA numbers GPUs fastest first and nvidia-smi by bus.
      CUDA_VISIBLE_DEVICES: uuids,
      // CUDA images set this to "all", and NVIDIA's container runtime would then add every GPU.
      ...(isolated ? { NVIDIA_VISIBLE_DEVICES: uuids } : {}),
      CUDA_DEVICE_ORDER: "PCI_BUS_ID",
      JAX_PLATFORMS: host.env.JAX_PLATFORMS === "cuda" ? "cuda" : "cuda,cpu",
      PJRT_DEVICE: "CUDA",
    },
    unset: ["JAX_PLATFORM_NAME", "JAX_CUDA_VISIBLE_DEVICES"],
    sharedNodes: [CONTROL_NODE, "/dev/nvidia-uvm"],
  };
}

export const cuda: Vendor<Gpu> = {
  apiVersion: 1,
  kind: "cuda",
  // Without persistence mode, NVML has to wake every GPU first.
  timeoutMs: 20_000,
  discover: discoverGpus,
  sample: async (_host, { nvml }) => (await nvml?.readings()) ?? {},
  // Openers will not do: monitors and the persistence daemon keep every GPU open.
  holders: async (host, { nvml }, openers) => inOwnNamespace(host, (await nvml?.computeProcesses()) ?? [], openers),
  attach: attachGpus,
};
