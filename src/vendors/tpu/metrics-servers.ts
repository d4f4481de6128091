import { groupBy, range } from "../../common/collections.js";
import { splitList } from "../../common/text.js";
import type { Host, Listener } from "../../host/host.js";
import type { DeviceUse } from "../vendor.js";
import type { Chip } from "./discover.js";
import { FIRST_PORTS, metricsPorts } from "./selection.js";

type ChipUse = DeviceUse<Chip>;

/** Where to look for a job that has chosen its ports itself. Its other ports speak other protocols, and are left alone. */
const USUAL_PORTS = range(16).map((step) => FIRST_PORTS.metrics + step);

export interface MetricsServer {
  listener: Listener;
  /** The chips that its reply may be about, each list in PCI order: its own process's, or its whole job's. */
  scopes: Chip[][];
}

/** A reply names no device node, so its chips are worked out from the process that listens. Nothing is contacted. */
export function findMetricsServers(host: Host, uses: readonly ChipUse[]): MetricsServer[] {
  const chips = uses.map((use) => ({ use, given: givenPorts(host, use, uses) }));
  // On a real host a job may be there though neither it nor a lease can be seen.
  if (host.simulated && uses.every(({ pids, lease }) => pids.length === 0 && !lease)) return [];
  const pids = [...new Set(uses.flatMap((use) => use.pids))];
  const listeners = host.listeners([...USUAL_PORTS, ...chips.flatMap(({ given }) => given)], pids);

  const served = groupBy(chips, ({ use, given }) => listenerOf(host, use, given, listeners));
  const servers = [...served].flatMap(([listener, own]) => {
    const job = chips.filter(({ use, given }) => use.uid === own[0]?.use.uid && `${given}` === `${own[0]?.given}`);
    return listener ? { listener, scopes: [own, job].map((scope) => scope.map(({ use }) => use.device)) } : [];
  });
  const unaccounted = uses.filter((use) => use.pids.length === 0 && !use.lease).map(({ device }) => device);
  const stray = listeners.find((listener) => listener.port === FIRST_PORTS.metrics && !served.has(listener));
  if (host.simulated || !stray || unaccounted.length === 0) return servers;
  return [...servers, { listener: stray, scopes: [unaccounted] }];
}

/** Another user's variables are hidden, but the ports of a lease follow from its chips. */
function givenPorts(host: Host, { pids: [pid], lease }: ChipUse, uses: readonly ChipUse[]): number[] {
  if (pid !== undefined) return splitList(host.variableOf(pid, "TPU_RUNTIME_METRICS_PORTS")).map(Number);
  return lease ? uses.filter((use) => use.lease === lease).flatMap(({ device }) => metricsPorts(device)) : [];
}

function listenerOf(host: Host, { pids, uid }: ChipUse, given: number[], listeners: Listener[]): Listener | undefined {
  const on = (ports: number[]) => ports.flatMap((wanted) => listeners.filter(({ port }) => port === wanted));
  const isHolders = (listener: Listener) => listener.pids.some((pid) => pids.includes(pid));
  const mayBeTheJobs = (listener: Listener) => {
    if (listener.pids.length > 0) return false;
    // Root's may be in the job's container.
    if (!host.simulated) return listener.uid === uid || listener.uid === 0;
    // Beside a simulated host, this user may have a real job on the same port.
    return listener.uid === uid && (uid !== process.geteuid?.() || !USUAL_PORTS.includes(listener.port));
  };
  return on([...given, ...USUAL_PORTS]).find(isHolders) ?? on(given).find(mayBeTheJobs);
}
