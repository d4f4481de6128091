import { range } from "../../common/collections.js";
import { splitList } from "../../common/text.js";
import type { Host } from "../../host/host.js";
import { numberAfter } from "../discovery.js";
import type { Attachment, AttachRequest, Vendor, VendorDevice } from "../vendor.js";
import { cpuQuota } from "./quota.js";

const CPUS = "/sys/devices/system/cpu";
const NODES = "/sys/devices/system/node";
const MOST_CPUS = 8192;

/** Each of these libraries would otherwise start a thread for every core of the host. */
const THREAD_VARIABLES = [
  "OMP_NUM_THREADS",
  "MKL_NUM_THREADS",
  "OPENBLAS_NUM_THREADS",
  "BLIS_NUM_THREADS",
  "NUMEXPR_NUM_THREADS",
  "RAYON_NUM_THREADS",
];

interface Core extends VendorDevice {
  /** Its hardware threads that this process may use. */
  cpus: number[];
}

/** Expands a kernel CPU list such as `0-3,8`. */
export function parseCpuList(text: string | undefined): number[] {
  return splitList(text).flatMap((item) => {
    const [, first, last = first] = item.match(/^(\d+)(?:-(\d+))?$/) ?? [];
    return Number(last) < MOST_CPUS ? range(Number(last) - Number(first) + 1).map((step) => Number(first) + step) : [];
  });
}

function discoverCores(host: Host): Core[] {
  const allowedList = host.allowedCpus();
  const allowed = new Set(parseCpuList(allowedList));
  const numaNodes = numaNodesByCpu(host);
  const present = host.list(CPUS).flatMap((name) => numberAfter("cpu", name) ?? []);
  return present
    .sort((a, b) => a - b)
    .flatMap((cpu) => {
      const lockFile = `${CPUS}/cpu${cpu}/topology/thread_siblings_list`;
      const siblings = parseCpuList(host.read(lockFile));
      // A core's first thread stands for it. An offline CPU has no topology.
      if (siblings[0] !== cpu) return [];
      const cpus = siblings.filter((sibling) => allowedList === undefined || allowed.has(sibling));
      return {
        model: "CPU core",
        nodes: [],
        lockFile,
        numaNode: numaNodes.get(cpu),
        unusable: cpus.length === 0 ? "outside the CPUs that this process may use" : undefined,
        details: { cpus: siblings.join(",") },
        cpus,
      };
    });
}

function numaNodesByCpu(host: Host): Map<number, number> {
  const nodes = host.list(NODES).flatMap((name) => numberAfter("node", name) ?? []);
  return new Map(
    nodes.flatMap((node) => parseCpuList(host.read(`${NODES}/node${node}/cpulist`)).map((cpu) => [cpu, node] as const)),
  );
}

function attachCores(host: Host, { devices }: AttachRequest<Core>): Attachment {
  const most = Math.min(devices.length, cpuQuota(host));
  const threads = THREAD_VARIABLES.map((name) => {
    const inherited = Number(host.env[name]);
    const fits = Number.isInteger(inherited) && inherited >= 1 && inherited <= most;
    return [name, String(fits ? inherited : most)];
  });
  return {
    env: {
      ...Object.fromEntries(threads),
      // Left to themselves, these frameworks would take every accelerator. An enclosing lease has set its own values.
      JAX_PLATFORMS: host.env.JAX_PLATFORMS || "cpu",
      PJRT_DEVICE: host.env.PJRT_DEVICE || "CPU",
    },
    unset: ["GOMP_CPU_AFFINITY"],
    cpus: devices.flatMap(({ cpus }) => cpus),
  };
}

export const cpu: Vendor<Core> = {
  apiVersion: 1,
  kind: "cpu",
  onRequest: true,
  discover: discoverCores,
  attach: attachCores,
};
