import { existsSync } from "node:fs";
import type { Environment } from "../host/host.js";
import { CONTROL_NODE, WSL_NODE } from "../vendors/cuda/gpu.js";
import { NVML_LIBRARY } from "../vendors/cuda/nvml-abi.js";
import type { Tree } from "./tree.js";

// A job on a simulated GPU gets a real CUDA_VISIBLE_DEVICES, and CUDA would take this machine's GPU of that number.

const DECOYS = "/run/lib";
const SELECTS_GPUS = /^(CUDA_(VISIBLE_DEVICES|DEVICE_ORDER|MPS_)|NVIDIA_VISIBLE_DEVICES|CHIPMUX_(INHERITED_)?CUDA)/;

/** @param root That of a simulated host, or nothing for this machine. */
export function hasGpus(root = ""): boolean {
  return [CONTROL_NODE, WSL_NODE].some((node) => existsSync(root + node));
}

/** The loader gives up at an empty file, and does not go on to the driver's library of that name. */
export function addDriverDecoys(tree: Tree): void {
  for (const name of ["libcuda.so", "libcuda.so.1", NVML_LIBRARY]) tree.file(`${DECOYS}/${name}`, "");
}

export function withoutGpuSelection(env: Environment): Environment {
  return Object.fromEntries(Object.entries(env).filter(([name]) => !SELECTS_GPUS.test(name)));
}

/** An environment in which programs find no NVIDIA driver. */
export function withoutRealGpus(root: string, env: Environment): Environment {
  const folders = [root + DECOYS, env.LD_LIBRARY_PATH].filter(Boolean);
  return { ...withoutGpuSelection(env), LD_LIBRARY_PATH: folders.join(":") };
}
