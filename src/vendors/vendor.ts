import type { Host } from "../host/host.js";

/** Raised only by a change that would break existing vendors. New optional members do not raise it. */
export const VENDOR_API_VERSION = 1;

type MaybePromise<T> = T | Promise<T>;

/** A device as its vendor finds it. A vendor may add fields of its own: they come back in its other functions. */
export interface VendorDevice {
  model: string;
  /** The nodes that belong to this device alone. A process with one of them open is using the device. */
  nodes: string[];
  /** For a device with no node of its own: the one that it shares. `holders` is told who has it open. */
  commonNode?: string;
  pci?: string;
  /** The number in its node's name, if its runtime selects it by that. `new Accelerator(n)` then does too. */
  number?: number;
  /** The sysfs file that a lease locks. The default is the `vendor` file of `pci`. It must be the same for every user. */
  lockFile?: string;
  numaNode?: number;
  memoryTotalBytes?: number;
  /** Why no job could use it, if none could. */
  unusable?: string;
  /** The inherited variable that leaves it out, as when a scheduler has given it to somebody else. It is not leased. */
  hiddenBy?: string;
  /** Why it may have users that `holders` cannot name, if it may. */
  blindSpot?: string;
  /** Anything else worth showing in `ls --json`. */
  details?: Record<string, string | number | boolean>;
}

/** A reading that is not known is left out. It is never 0. */
export interface Readings {
  memoryUsedBytes?: number;
  /** From 0 to 1. */
  utilization?: number;
  temperatureCelsius?: number;
  powerWatts?: number;
}

export interface VendorHolder {
  /** 0 for a process outside our PID namespace. */
  pid: number;
  memoryUsedBytes?: number;
  /** It has the device open, but the driver has seen it do no work. */
  idle?: boolean;
  /** The user's program, where `pid` is only a helper that it started. */
  jobPid?: number;
}

/** A device, with what is known of who has it. */
export interface DeviceUse<D extends VendorDevice = VendorDevice> {
  device: D;
  /** The holders that can be seen. Other users' are usually hidden. */
  pids: number[];
  /** The id of the innermost lease on it. */
  lease?: string;
  /** The user of its first holder, or else of its lease. */
  uid?: number;
}

export interface AttachRequest<D extends VendorDevice = VendorDevice> {
  /** The leased devices, in index order. */
  devices: D[];
  /** Every device of this kind, in index order. */
  all: D[];
  /** The job will not see the nodes of the devices that it has not leased. */
  isolated: boolean;
  /** The job is one host's part of a program that runs on a whole slice. */
  joinSlice: boolean;
}

/** What a job needs in order to use its devices and no others. */
export interface Attachment {
  env: Record<string, string>;
  /** Replaces entries of `env` in a container whose engine may add other devices of the kind, and so renumber them. */
  envAmongOthers?: Record<string, string>;
  /** Inherited variables that would contradict the lease. */
  unset?: string[];
  /** Control nodes that all jobs share, such as `/dev/vfio/vfio`. A container must be given these too. */
  sharedNodes?: string[];
  /** Under isolation, new name → leased node, for a runtime that needs its nodes numbered from 0. */
  nodeAliases?: Record<string, string>;
  /** Host folders that the runtime needs to see from inside a container. */
  mounts?: string[];
  /** Folders of code that `env` names, which a container gets read-only. `CHIPMUX_ROOT` is not applied. */
  codeFolders?: string[];
  /** Why a container must share the host's network, if it must. */
  hostNetwork?: string;
  /** For a container that cannot share it: the variables to set to `HOST_ADDRESS:PORT` instead. */
  hostPorts?: Record<string, number>;
  /** The runtime pins memory, so its limit on locked memory is raised. */
  locksMemory?: boolean;
  /** The logical CPUs to bind the job to. */
  cpus?: number[];
}

/** The group of hosts that this one belongs to. */
export interface Slice {
  type: string;
  topology?: string;
  hosts?: number;
  workerId?: number;
}

/** One of the doctor's results. */
export interface VendorCheck {
  /** Lower-case words joined by hyphens. The doctor puts the kind and a dot before it. */
  name: string;
  status: "pass" | "warn" | "fail" | "skip";
  summary: string;
  fix?: string;
}

/** All that is particular to one kind of device: plain functions over a `Host` that return plain data. */
export interface Vendor<D extends VendorDevice = VendorDevice> {
  apiVersion: typeof VENDOR_API_VERSION;
  /** Lower-case letters and digits: the `tpu` of `tpu:0`. */
  kind: string;
  /** Listed and leased only when asked for by name. */
  onRequest?: boolean;
  /** How long one of these functions may take before it is given up. The default is 3000. */
  timeoutMs?: number;
  /** An open node is no sign of use, so its openers are not taken for holders even when `holders` fails. */
  monitorsKeepNodesOpen?: boolean;
  /** A file on which the vendor's runtime takes a POSIX lock when it opens the host's devices. */
  runtimeLock?: { name: string; path: string };

  /** Every device present, usable or not, in the order of their indices. Must not disturb a running job. */
  discover(host: Host): MaybePromise<D[]>;
  attach(host: Host, request: AttachRequest<D>): MaybePromise<Attachment>;
  sample?(host: Host, device: D): MaybePromise<Readings>;
  /** In place of `sample`, where readings come from the jobs. It gets all devices, or one lease's, in index order. */
  sampleAll?(host: Host, uses: DeviceUse<D>[]): MaybePromise<Readings[]>;
  /** Who is using a device, given the pids that have one of its nodes open. Without this function, they are. */
  holders?(host: Host, device: D, openers: number[]): MaybePromise<VendorHolder[]>;
  /** Whether opening this node does no harm, and fails with EBUSY while another process has it open. */
  admitsOneOpener?(node: string): boolean;
  /** The sets of `count` devices that can work together. Without this function, any can. */
  validSets?(all: D[], count: number): D[][];
  /** The rows of the grid in which the devices are wired to their neighbours, for `chipmux top` to draw. */
  grid?(all: D[]): D[][];
  /** What the doctor should say besides its own checks of drivers, nodes and holders. Must change nothing. */
  checks?(host: Host, all: D[]): MaybePromise<VendorCheck[]>;
  slice?(host: Host, all: D[]): MaybePromise<Slice | undefined>;
}
