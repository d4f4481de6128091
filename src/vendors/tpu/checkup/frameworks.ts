import { admits } from "../../../common/requirement.js";
import { type Check, type Framework, fail, fallsBack, warn } from "../../checkup.js";
import { jaxOn, jaxPlatformsCheck } from "../../frameworks/jax.js";
import { pjrtDeviceCheck, torchPairCheck, torchXlaOn } from "../../frameworks/torch-xla.js";
import { describePackage, frameworkCheck, installed } from "../../packages.js";
import type { Chip } from "../discover.js";
import { copiesCheck, LIBTPU_PACKAGES, libtpuCheck } from "./libtpu.js";

const jax = jaxOn("tpu", "jax[tpu]", { platform: "tpu", profilePlane: "/device:TPU" });
const torchXla = torchXlaOn("TPU", "torch_xla[tpu]");
const torchTpu: Framework = {
  id: "torch.tpu",
  name: "TorchTPU",
  packages: ["torch-tpu", "torch"],
  install: ["torch-tpu"],
  probe: { function: "torch_tpu", platform: "tpu" },
};

/** The releases of torch_xla that know a generation's PCI id. */
const TORCH_XLA_KNOWING: Record<string, string> = { v6e: ">=2.5", tpu7x: ">=2.9" };

const torchXlaChips = frameworkCheck<Chip>(torchXla, "chips", (python, main, { all: [chip], host }) => {
  const knowing = TORCH_XLA_KNOWING[chip?.generation.name ?? ""];
  if (!knowing || admits(knowing, main.version.replace(/(rc|\.dev).*/, ""))) return undefined;
  const summary = `${describePackage(main)} does not know the ${chip?.model}; that takes torch_xla${knowing}`;
  return (host.env.PJRT_DEVICE ? fail : fallsBack)(summary, python.pip("install", "-U", "torch", ...torchXla.install));
});

const torchTpuChips = frameworkCheck<Chip>(torchTpu, "chips", (python, _main, { all: [chip] }) => {
  if (chip?.generation.usualDriver !== "accel") return undefined;
  const fix = `Use torch_xla here: ${python.pip("install", ...torchXla.install)}`;
  return fail(`TorchTPU needs a v5e or later, and this host has a ${chip.model}`, fix);
});

const tensorflow: Check<Chip> = {
  id: "tpu.tensorflow",
  frameworks: [jax.id, torchXla.id],
  run({ python }) {
    const rival = installed(python, "tensorflow-tpu", "tensorflow", "tf-nightly");
    const victim = installed(python, "jax", "torch-xla");
    if (!python || !rival || !victim) return undefined;
    return warn(
      `${describePackage(rival)} can load libtpu before ${victim.name} does, which crashes an import with no message`,
      `${python.pip("uninstall", rival.name)} && ${python.pip("install", "tensorflow-cpu")}`,
    );
  },
};

export const FRAMEWORKS = [jax, torchXla, torchTpu].map((framework) => ({ ...framework, runtimes: LIBTPU_PACKAGES }));

export const FRAMEWORK_CHECKS: Check<Chip>[] = [
  jaxPlatformsCheck("tpu"),
  pjrtDeviceCheck("TPU"),
  libtpuCheck(jax, ({ host }) => !host.env.JAX_PLATFORMS),
  torchXlaChips,
  torchPairCheck(torchXla),
  { ...libtpuCheck(torchXla, ({ host }) => !host.env.PJRT_DEVICE), after: ["tpu.driver", torchXlaChips.id] },
  torchTpuChips,
  { ...libtpuCheck(torchTpu, () => false), after: ["tpu.driver", torchTpuChips.id] },
  copiesCheck,
  tensorflow,
];
