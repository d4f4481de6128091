import type { Environment } from "../../../host/host.js";
import type { Checkup } from "../../checkup.js";
import { type Chip, sharedNodesOf } from "../discover.js";
import { boundsCheck, chipBoundsOf } from "./bounds.js";
import { FRAMEWORK_CHECKS, FRAMEWORKS } from "./frameworks.js";
import { driverFix, HOST_CHECKS } from "./host.js";
import { selectedChips, selectionCheck } from "./selection.js";
import { SLICE_CHECKS } from "./slice.js";
import { storageAdvice } from "./storage.js";
import { SYMPTOMS } from "./symptoms.js";

function skipsLock(env: Environment): boolean {
  const allowsMany = /^(true|0*[1-9]\d*)$/.test(env.ALLOW_MULTIPLE_LIBTPU_LOAD ?? "");
  return env.TPU_LOAD_LIBRARY === "1" || allowsMany || (chipBoundsOf(env)?.text ?? "2,2,1") !== "2,2,1";
}

export const tpuCheckup: Checkup<Chip> = {
  noun: "TPU",
  frameworks: FRAMEWORKS,
  checks: [...HOST_CHECKS, selectionCheck, boundsCheck, ...SLICE_CHECKS, ...FRAMEWORK_CHECKS, storageAdvice],
  symptoms: SYMPTOMS,
  driverFix,
  sharedNodes: ({ nodes }) => sharedNodesOf(nodes),
  wouldOpen: selectedChips,
  // torch_xla waives the lock as it is imported.
  lock: { frameworks: ["jax", "torch.tpu"], isSkipped: skipsLock },
  limits: { openFiles: 100_000 },
};
