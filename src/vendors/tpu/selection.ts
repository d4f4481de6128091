import { range } from "../../common/collections.js";
import type { AttachRequest } from "../vendor.js";
import type { Chip } from "./discover.js";

/** To be set in one process. An empty value makes libtpu pass over a selecting variable. */
export type Variables = Record<string, string>;

/** The variables that select chips. libtpu obeys the first that is not empty. */
export const SELECTING_VARIABLES = ["TPU_VISIBLE_DEVICE_PATHS", "TPU_VISIBLE_CHIPS", "TPU_VISIBLE_DEVICES"] as const;

/** The first port of each range. A job's ports follow from its chips, so no two leases share one. */
export const FIRST_PORTS = { metrics: 8431, process: 8600, mesh: 8700 } as const;

/** A leased chip, as libtpu will know it. */
export interface SelectedChip {
  chip: Chip;
  /** What to write in `TPU_VISIBLE_CHIPS`. It is rarely the chip's own index. */
  libtpuIndex: number;
  /** What to write in `TPU_VISIBLE_DEVICE_PATHS`: of two functions, libtpu accepts only the first. */
  path: string;
  port(use: keyof typeof FIRST_PORTS, core?: number): number;
}

/** libtpu counts only the chips that it can open, so the indices depend on what the job will see. */
export function selectChips({ devices, all, isolated }: Omit<AttachRequest<Chip>, "joinSlice">): SelectedChip[] {
  const pathOf = (chip: Chip) => chip.nodes[0] ?? "";
  const counted = isolated ? [...devices] : all.filter((chip) => chip.countedByLibtpu);
  if (counted[0]?.generation.libtpuOrder === "path") counted.sort((a, b) => (pathOf(a) < pathOf(b) ? -1 : 1));
  return devices.map((chip) => ({
    chip,
    libtpuIndex: counted.indexOf(chip),
    path: pathOf(chip),
    port: (use, core = 0) => portOf(chip, use, core),
  }));
}

function portOf({ index, generation }: Chip, use: keyof typeof FIRST_PORTS, core: number): number {
  return FIRST_PORTS[use] + index * generation.functions + core;
}

export function metricsPorts(chip: Chip): number[] {
  return range(chip.generation.functions).map((core) => portOf(chip, "metrics", core));
}

/** Paths and indices alike, because libtpu 0.0.11 ignores the paths and would take every chip. */
export function selectionVariables(selected: readonly SelectedChip[]): Variables {
  const ordered = selected.toSorted((a, b) => a.libtpuIndex - b.libtpuIndex);
  return {
    TPU_VISIBLE_DEVICE_PATHS: ordered.map(({ path }) => path).join(","),
    TPU_VISIBLE_CHIPS: ordered.map(({ libtpuIndex }) => libtpuIndex).join(","),
  };
}

/** Both generations of names, since libtpu prefers the newer pair and some frameworks read only the older. */
export function boundsVariables(chipsPerProcess: string, processes: string): Variables {
  return {
    TPU_CHIPS_PER_PROCESS_BOUNDS: chipsPerProcess,
    TPU_CHIPS_PER_HOST_BOUNDS: chipsPerProcess,
    TPU_PROCESS_BOUNDS: processes,
    TPU_HOST_BOUNDS: processes,
  };
}

/** The variables of one process among `peers`, each of which is named by its first chip and core. */
export function processVariables(peers: readonly Peer[], rank: number): Variables {
  const { selected, core } = peers[rank] as Peer;
  const meshPort = (peers[0] as Peer).selected.port("mesh");
  return {
    CLOUD_TPU_TASK_ID: String(rank),
    TPU_PROCESS_PORT: String(selected.port("process", core)),
    TPU_PROCESS_ADDRESSES: processAddresses(peers),
    TPU_MESH_CONTROLLER_ADDRESS: `localhost:${meshPort}`,
    TPU_MESH_CONTROLLER_PORT: String(meshPort),
  };
}

export interface Peer {
  selected: SelectedChip;
  core: number;
}

export function processAddresses(peers: readonly Peer[]): string {
  return peers.map(({ selected, core }) => `localhost:${selected.port("process", core)}`).join(",");
}
