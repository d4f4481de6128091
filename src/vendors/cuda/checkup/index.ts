import { type Check, type Checkup, fail, fallsBack, pass, type Symptom, warn } from "../../checkup.js";
import { CONTROL_NODE, type Gpu } from "../gpu.js";
import { findMpsDaemon } from "../mps.js";
import { select } from "../selection.js";
import { FRAMEWORK_CHECKS, FRAMEWORKS } from "./frameworks.js";

const HOST = ["cuda.driver", "cuda.nodes"];

const selection: Check<Gpu> = {
  id: "env.cuda-selection",
  after: HOST,
  run({ host, all }) {
    const text = host.env.CUDA_VISIBLE_DEVICES;
    if (text === undefined) return undefined;
    const fix = "unset CUDA_VISIBLE_DEVICES\nIf a scheduler has set it, ask that for the GPUs instead.";
    const { targets, badEntry, doubt } = select(all, host.env, findMpsDaemon(host));
    if (doubt)
      return warn(`It is not certain which GPUs CUDA_VISIBLE_DEVICES=${text} means. ${doubt.reason}`, doubt.fix);
    if (targets.length === 0) return fallsBack(`CUDA_VISIBLE_DEVICES is "${text}", which hides every GPU`, fix);
    if (badEntry === undefined) return pass(`CUDA_VISIBLE_DEVICES=${text} selects GPUs that exist`);
    return warn(`CUDA_VISIBLE_DEVICES names ${badEntry || "nothing"}, where CUDA stops reading it`, fix);
  },
};

const SYMPTOMS: Symptom[] = [
  {
    id: "cuda.log.cpu-build",
    pattern: /Torch not compiled with CUDA enabled/,
    checks: ["torch.cuda.build"],
    explain: () => fail("The job's PyTorch was built for the CPU", "Check the job's own Python with --python."),
  },
  {
    id: "cuda.log.old-driver",
    pattern: /NVIDIA driver on your system is too old|CUDA driver version is insufficient/,
    checks: [...HOST, "torch.cuda.build", "jax.cuda"],
    explain: () =>
      fail(
        "The job's CUDA is newer than the driver",
        "Upgrade the NVIDIA driver, or install a build for an older CUDA.",
      ),
  },
  {
    id: "cuda.log.out-of-memory",
    pattern: /CUDA out of memory|CUDA_ERROR_OUT_OF_MEMORY/,
    checks: ["cuda.holders"],
    explain: () =>
      fail(
        "The GPU's memory ran out. Nothing else is on it now",
        "Use a smaller batch, and keep others off with: chipmux run -- COMMAND",
      ),
  },
  {
    id: "cuda.log.no-gpu",
    isVague: true,
    pattern:
      /No CUDA GPUs are available|CUDA_ERROR_NO_DEVICE|Found no NVIDIA driver|An NVIDIA GPU may be present on this machine/,
    checks: [...HOST, "env.cuda-selection", "jax.cuda"],
    explain: () =>
      fail(
        "The job saw no GPU, though a program started here would",
        "Run chipmux doctor in the job's own environment or container.",
      ),
  },
];

export const cudaCheckup: Checkup<Gpu> = {
  noun: "GPU",
  frameworks: FRAMEWORKS,
  checks: [selection, ...FRAMEWORK_CHECKS],
  symptoms: SYMPTOMS,
  sharedNodes: ({ commonNode }) => [commonNode ?? CONTROL_NODE],
  driverFix({ host, inContainer }, { pci, unusable }) {
    const isBound = host.linkName(`/sys/bus/pci/devices/${pci}/driver`) === "nvidia";
    if (isBound && inContainer)
      return "The host's driver is bound, so the GPU was not passed in. Start the container with --gpus=all, or --device=nvidia.com/gpu=all";
    if (unusable?.includes("versions differ")) return "The driver was upgraded while loaded. Restart the host.";
    return "Install NVIDIA's driver and its utilities, such as with: sudo ubuntu-drivers install";
  },
};
