import type { Vendor } from "../vendor.js";
import { attachGpus } from "./attach.js";
import { discoverGpus } from "./discover.js";
import type { Gpu } from "./gpu.js";
import { gpuHolders } from "./holders.js";

export const cuda: Vendor<Gpu> = {
  apiVersion: 1,
  kind: "cuda",
  // Without persistence mode, NVML has to wake every GPU first.
  timeoutMs: 20_000,
  // The persistence daemon does, and so does NVML in every process that has loaded it.
  monitorsKeepNodesOpen: true,
  discover: discoverGpus,
  sample: async (_host, { nvml }) => (await nvml?.readings()) ?? {},
  holders: gpuHolders,
  attach: attachGpus,
};
