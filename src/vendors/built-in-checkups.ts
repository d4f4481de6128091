import type { Checkup } from "./checkup.js";
import { cpuCheckup } from "./cpu/checkup.js";
import { cudaCheckup } from "./cuda/checkup/index.js";
import { mbltCheckup } from "./mblt/checkup.js";
import { tpuCheckup } from "./tpu/checkup/index.js";
import { veCheckup } from "./ve/checkup/index.js";

/** By kind. They are kept apart from their vendors so that only the doctor pays to load them. */
export const BUILT_IN_CHECKUPS: ReadonlyMap<string, Checkup> = new Map<string, Checkup>([
  ["tpu", tpuCheckup],
  ["ve", veCheckup],
  ["mblt", mbltCheckup],
  ["cuda", cudaCheckup],
  ["cpu", cpuCheckup],
]);

/** Where programs run when there is no accelerator, or when they are told to. */
export const FALLBACK_KIND = "cpu";
