import { type Framework, fail, pass } from "../../checkup.js";
import { frameworkCheck } from "../../packages.js";
import type { Card } from "../discover.js";

export const AVEO_FOLDERS = ["/opt/nec/ve/veos/lib64", "/usr/lib64", "/usr/lib"];

export const vedaPytorch: Framework = {
  id: "torch.ve",
  name: "veda-pytorch",
  packages: ["veda-pytorch", "veda", "veda-tensors", "tungl", "torch"],
  install: ["veda-pytorch"],
  probe: { function: "torch_ve", platform: "ve" },
};

export const aveoCheck = frameworkCheck<Card>(vedaPytorch, "aveo", (python, _main, { host }) => {
  const onPath = host.env.LD_LIBRARY_PATH?.split(":").find((folder) => python.hasFile(`${folder}/libveo.so.1`));
  const folder = onPath ?? AVEO_FOLDERS.find((path) => host.list(path).includes("libveo.so.1"));
  if (folder) return pass(`AVEO is in ${folder}`);
  return fail(
    "VEDA needs libveo.so.1, which no wheel holds. Without it the extension does not load, though torch.ve still exists",
    "Install NEC's veoffload-aveo package, which comes with VEOS.",
  );
});
