import type { Environment } from "../host/host.js";
import type { Readings, Slice } from "../vendors/vendor.js";

// The listings as programs get them, from the library and as JSON. Fields may be added, but none changed or removed.

export interface Device {
  /** `kind:index`, such as `tpu:0`. */
  id: string;
  kind: string;
  model: string;
  pci?: string;
  nodes: string[];
  numaNode?: number;
  memoryTotalBytes?: number;
  /** `busy` is open with no lease. */
  state: "free" | "leased" | "busy" | "unusable";
  /** Why it is unusable. */
  reason?: string;
  /** A pool setting keeps it from being leased. */
  outsidePool?: boolean;
  /** The innermost lease on it, where its keeper could write a record. */
  lease?: LeaseInfo;
  holders: Holder[];
  readings: Readings;
  details?: Record<string, string | number | boolean>;
}

export interface DeviceList {
  schema: 1;
  /** Present when `CHIPMUX_ROOT` is set. */
  simulated?: boolean;
  holdersComplete: boolean;
  /** Why `holdersComplete` is false. */
  holdersIncompleteReason?: string;
  warnings: string[];
  slice?: Slice;
  devices: Device[];
  runtimeLocks: RuntimeLock[];
}

/** A process that is using a device. */
export interface Holder {
  /** 0 for a process outside our PID namespace. */
  pid: number;
  user: string;
  command: string;
  ageSeconds?: number;
  memoryUsedBytes?: number;
  /** It has the device open, but the driver has seen it do no work. */
  idle?: boolean;
  /** Its open files are hidden from us, but it has locked the runtime: it is on this device or another of the kind. */
  presumed?: boolean;
  /** The user's program, where `pid` is a process that it started. */
  job?: { pid: number; command: string };
}

/** The host-wide lock file of a vendor's runtime, such as libtpu's. */
export interface RuntimeLock {
  kind: string;
  name: string;
  path: string;
  /** `stale` is a file that nobody has locked; `unknown` is one that cannot be examined from this PID namespace. */
  state: "live" | "stale" | "unknown";
  /** The file's owner. */
  owner: string;
  /** Other users cannot open the file, so while it exists their runtime will not start. */
  blocksOthers: boolean;
  /** The process that has locked it, if it can be seen. */
  pid?: number;
  user?: string;
  command?: string;
}

export interface ClaimInfo {
  id: string;
  /** The id of the job that it serves. It differs from `id` for a sweep's line, and for a job's later attempts. */
  job?: string;
  sweep?: string;
  name?: string;
  /** A command under `run` or `batch`, a `hold`, or a program that called `lease()`. */
  type: "job" | "hold" | "library";
  kind: string;
  user: string;
  /** The process that keeps it. */
  pid: number;
  command: string;
  note?: string;
  /** An ISO 8601 time. */
  since: string;
  /** The ids of the leases that it subdivides, if any. */
  within?: string[];
}

export interface LeaseInfo extends ClaimInfo {
  devices: string[];
  /** When a hold, or a job's time limit, ends. */
  until?: string;
  /** Present once its devices have gone unused for `CHIPMUX_IDLE_AFTER`: when they were last in use. */
  idleSince?: string;
}

export interface WaiterInfo extends ClaimInfo {
  /** From 1, among the requests for any of the same devices. */
  position: number;
  /** Its process is stopped or frozen. Others pass it until that is continued. */
  stopped?: boolean;
  /** Its user has as many devices as the policy allows. Other users pass it until one of those comes free. */
  atLimit?: boolean;
  chips: number;
  /** The devices that could serve it. No later request is granted one of them first. */
  candidates: string[];
}

export interface QueueList {
  schema: 1;
  simulated?: boolean;
  leases: LeaseInfo[];
  waiting: WaiterInfo[];
  warnings: string[];
}

export interface ListOptions {
  /** Lists this kind only. `cpu` is listed only when asked for. */
  kind?: string;
  /** Lists these devices only. */
  devices?: readonly string[];
  /** Where chipmux's settings are read from. The default is `process.env`. */
  env?: Environment;
}
