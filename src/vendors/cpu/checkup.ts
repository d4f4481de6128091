import type { Checkup } from "../checkup.js";
import { jaxOn, jaxPlatformsCheck } from "../frameworks/jax.js";
import { pjrtDeviceCheck, torchPairCheck, torchXlaOn } from "../frameworks/torch-xla.js";

const torchXla = torchXlaOn("CPU", "torch_xla");

export const cpuCheckup: Checkup = {
  noun: "CPU",
  frameworks: [
    jaxOn("cpu", "jax", { platform: "cpu", profilePlane: "/host:CPU", env: { JAX_PLATFORMS: "cpu" } }),
    torchXla,
    {
      id: "torch.cpu",
      name: "PyTorch",
      packages: ["torch"],
      install: ["torch"],
      probe: { function: "torch_cpu", platform: "cpu" },
    },
  ],
  checks: [jaxPlatformsCheck("cpu"), pjrtDeviceCheck("CPU"), torchPairCheck(torchXla)],
  symptoms: [],
};
