import type { Environment, Host } from "../../host/host.js";
import { SelectionVariables } from "../inherited.js";
import type { Gpu, Instance } from "./gpu.js";
import { findMpsDaemon, type MpsDaemon } from "./mps.js";
import { parseVisibleDevices } from "./visible-devices.js";

export const SELECTION = new SelectionVariables("cuda", ["CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"]);

/** A whole GPU, or one instance of it. */
interface Target {
  gpu: Gpu;
  instance?: Instance;
}

/** Why a number might mean another GPU than it seems to. */
export interface Doubt {
  reason: string;
  fix: string;
}

export interface Selection {
  /** In the order of the variable. */
  targets: Target[];
  /** The entry at which CUDA would stop reading. */
  badEntry?: string;
  /** With a doubt, nothing is selected. */
  doubt?: Doubt;
}

const USE_UUIDS = "Name the GPUs by the UUIDs that nvidia-smi -L prints";

/** Marks the GPUs that the inherited variables leave out, and keeps only the MIG instances that they name. */
export function narrowToInherited(host: Host, gpus: Gpu[]): Gpu[] {
  const { values, describe } = SELECTION.inherited(host.env);
  if (gpus.length === 0 || values.CUDA_VISIBLE_DEVICES === undefined) return gpus;
  const { targets, doubt } = select(gpus, values, findMpsDaemon(host));
  const hiddenBy = describe("CUDA_VISIBLE_DEVICES");
  if (doubt) host.warn(`no GPU can be leased by the numbers in ${hiddenBy}. ${doubt.reason}. ${doubt.fix}`);
  return gpus.map((gpu) => {
    const own = targets.filter((target) => target.gpu === gpu);
    if (own.length === 0) return { ...gpu, hiddenBy };
    const instances = own.flatMap(({ instance }) => instance ?? []);
    return instances.length < own.length ? gpu : { ...gpu, instances };
  });
}

/** What CUDA would show to a program with these variables. */
export function select(gpus: readonly Gpu[], values: Environment, mps?: MpsDaemon): Selection {
  const candidates = gpus.filter(({ counted }) => counted !== false);
  const everything = candidates.map((gpu) => ({ gpu }));
  const text = values.CUDA_VISIBLE_DEVICES;
  if (text === undefined) return { targets: everything };
  const { entries, badEntry } = parseVisibleDevices(text);
  const resolveIn = (numbered: readonly Target[]): Selection => {
    const found = entries.map((entry) => (typeof entry === "number" ? numbered[entry] : findByName(gpus, entry)));
    const end = found.indexOf(undefined);
    const targets = (end < 0 ? found : found.slice(0, end)) as Target[];
    return { targets, badEntry: end < 0 ? badEntry : String(entries[end]) };
  };

  const plain = resolveIn(everything);
  if (typeof entries[0] !== "number") return plain;
  if (mps?.selection?.CUDA_VISIBLE_DEVICES !== undefined) {
    const served = select(gpus, mps.selection);
    return served.doubt ? served : resolveIn(served.targets);
  }
  // Numbers that take in every GPU, or none, mean the same in any order.
  if ([0, candidates.length].includes(plain.targets.length)) return plain;
  const doubt = doubtAboutNumbers(gpus, mps?.selection ?? values, mps);
  return doubt ? { targets: [], doubt } : plain;
}

/** Undefined if the numbers are certain to count, in PCI order, the GPUs that this process can reach. */
export function doubtAboutNumbers(gpus: readonly Gpu[], values: Environment, mps?: MpsDaemon): Doubt | undefined {
  const counted = gpus.filter(({ counted }) => counted === true);
  const fix = USE_UUIDS;
  if (gpus.some(({ counted }) => counted === "unknown")) return { reason: "CUDA may skip a GPU that has failed", fix };
  if (counted.some(({ instances }) => instances)) return { reason: "MIG changes how CUDA counts", fix };
  if (mps && (!mps.selection || mps.selection.CUDA_VISIBLE_DEVICES !== undefined)) {
    return { reason: "The MPS daemon may have renumbered the GPUs", fix };
  }
  if (new Set(counted.map(({ model }) => model)).size <= 1) return undefined;
  if ([values, mps?.selection ?? values].every((one) => one.CUDA_DEVICE_ORDER === "PCI_BUS_ID")) return undefined;
  return {
    reason: "The GPUs differ, and CUDA numbers them fastest first, not as nvidia-smi and schedulers do",
    fix: mps ? fix : "export CUDA_DEVICE_ORDER=PCI_BUS_ID",
  };
}

/** A UUID may be cut short, as long as only one starts so. An instance's older name is `MIG-GPU-UUID/GI/CI`. */
function findByName(gpus: readonly Gpu[], name: string): Target | undefined {
  const [, parent, path] = name.match(/^MIG-(GPU-[^/]+)\/(\d+\/\d+)$/) ?? [];
  const [only, ...others] = gpus.flatMap((gpu): Target[] => {
    if (gpu.uuid?.startsWith(name)) return [{ gpu }];
    const isNamed = (instance: Instance) =>
      parent ? gpu.uuid?.startsWith(parent) && instance.path === path : instance.uuid.startsWith(name);
    return (gpu.instances ?? []).filter(isNamed).map((instance) => ({ gpu, instance }));
  });
  return others.length === 0 ? only : undefined;
}
