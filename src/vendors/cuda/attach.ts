import { range } from "../../common/collections.js";
import type { Host } from "../../host/host.js";
import type { Attachment, AttachRequest } from "../vendor.js";
import { addressVariables } from "./discover.js";
import { CONTROL_NODE, type Gpu, MEMORY_NODE } from "./gpu.js";
import { findMpsDaemon } from "./mps.js";
import { doubtAboutNumbers, SELECTION } from "./selection.js";

const IN_PCI_ORDER = { CUDA_DEVICE_ORDER: "PCI_BUS_ID" };

export function attachGpus(host: Host, request: AttachRequest<Gpu>): Attachment {
  const { devices, all, isolated } = request;
  const uuids = devices.flatMap(({ uuid, instances }) => instances?.map((one) => one.uuid) ?? uuid ?? []).join(",");
  const commonNode = devices[0]?.commonNode;
  const attachment = {
    env: {
      // Numbers where possible, because programs such as vLLM read the entries as integers.
      CUDA_VISIBLE_DEVICES: certainNumbers(host, request)?.join(",") ?? uuids,
      ...IN_PCI_ORDER,
      // CUDA images set this to "all", and NVIDIA's container runtime would then add every GPU. WSL2 knows no other value.
      ...(isolated ? { NVIDIA_VISIBLE_DEVICES: commonNode ? "all" : uuids, ...addressVariables(all) } : {}),
      JAX_PLATFORMS: host.env.JAX_PLATFORMS === "cuda" ? "cuda" : "cuda,cpu",
      PJRT_DEVICE: "CUDA",
    },
    envAmongOthers: { CUDA_VISIBLE_DEVICES: uuids },
    unset: ["JAX_PLATFORM_NAME", "JAX_CUDA_VISIBLE_DEVICES"],
    sharedNodes: commonNode ? [commonNode] : [CONTROL_NODE, MEMORY_NODE],
  };
  return SELECTION.saveIn(attachment, host.env, isolated);
}

/** CUDA counts only the GPUs whose nodes the job can open. */
function certainNumbers(host: Host, { devices, all, isolated }: AttachRequest<Gpu>): number[] | undefined {
  const seesOnlyItsOwn = isolated && devices.every(({ commonNode }) => !commonNode);
  const seen = seesOnlyItsOwn ? devices : all;
  if (doubtAboutNumbers(seen, IN_PCI_ORDER, findMpsDaemon(host) && {})) return undefined;
  if (seesOnlyItsOwn) return range(devices.length);
  const counted = all.filter((gpu) => gpu.counted);
  return devices.map((gpu) => counted.indexOf(gpu));
}
