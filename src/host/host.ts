export type Environment = Readonly<Record<string, string | undefined>>;

/** One function on the PCI bus. A field is absent where sysfs does not give it. */
export interface PciFunction {
  /** Such as `0000:00:04.0`. */
  address: string;
  /** Its folder in sysfs. */
  folder: string;
  deviceId?: number;
  subsystemDeviceId?: number;
  classCode?: number;
  numaNode?: number;
  /** The name of the bound kernel driver. */
  driver?: string;
  iommuGroup?: string;
}

/** A shared library whose functions are named by their C prototypes. */
export interface NativeLibrary {
  /**
   * Calls a function that returns an integer. It runs off the main thread, so a stuck driver can be timed out.
   * A capture records the call if its arguments are numbers, strings, `null` and typed arrays.
   */
  call(prototype: string, ...args: unknown[]): Promise<number>;
}

/** A TCP socket that accepts connections over loopback. */
export interface Listener {
  /** As a URL writes it. */
  address: string;
  port: number;
  uid: number;
  /** Those of the processes asked about that have it open. */
  pids: number[];
}

/** Sends one request to an open device node. Resolves to the call's return value, which is negative on failure. */
export type Ioctl = (request: number, argument?: Uint8Array) => Promise<number>;

/** @param clock Microseconds on `CLOCK_MONOTONIC`, for a driver that stamps its answers. A replay gives the time as it was. */
export type NodeUser<T> = (ioctl: Ioctl, clock: () => number) => Promise<T>;

/**
 * A vendor's only door to the machine. Paths are written as on a real host, and `CHIPMUX_ROOT` is applied beneath
 * them, so one body of code serves real, simulated and captured hosts.
 * What cannot be read is absent. A read throws only if this process has run out of descriptors or memory.
 */
export interface Host {
  readonly env: Environment;
  /** Whether paths lead into the tree that `CHIPMUX_ROOT` names. */
  readonly simulated: boolean;
  /** Whether a pid that a driver reports may name some other process: inside a PID namespace, and in some replays. */
  readonly inPidNamespace: boolean;
  /** Our pid, which a driver may list among its users. In a replay it is that of the process that made the capture. */
  readonly ownPid: number;

  /** A small text file, without the white space around it. */
  read(path: string): string | undefined;
  /** A file that holds one decimal or `0x` hexadecimal number. */
  readNumber(path: string): number | undefined;
  /** The names in a folder. */
  list(path: string): string[];
  /** The last component of a symbolic link's target. */
  linkName(path: string): string | undefined;
  /** Whether this user could open `path` to read and write. It does not open it. */
  access(path: string): "ok" | "denied" | "missing";
  /** The PCI functions with this vendor id, in PCI order. */
  pci(vendorId: number): PciFunction[];
  /** The address of the PCI function behind a driver's device, such as `/sys/class/accel/accel0`. */
  pciAddressOf(folder: string): string | undefined;

  /** The process that a thread belongs to. */
  processOf(threadId: number): { pid: number; parentPid: number; command: string } | undefined;
  /** A variable that a process was started with. Another user's are hidden. */
  variableOf(pid: number, name: string): string | undefined;
  /** What is listening on any of these ports, and which of these processes it belongs to. Nothing is contacted. */
  listeners(ports: readonly number[], pids: readonly number[]): Listener[];
  /** The logical CPUs that this process may run on, as a list such as `0-3,8`. */
  allowedCpus(): string | undefined;

  /** Opens a device node read-only while `use` runs. Only for drivers that admit any number of openers. */
  withNode<T>(path: string, use: NodeUser<T>): Promise<T>;
  /** Where `bytes` lie in memory, for a structure that points to them. */
  addressOf(bytes: Uint8Array): bigint;
  /** Throws if the library is not installed. */
  library(name: string): NativeLibrary;
  /** The body of an HTTP GET, or undefined for a 404. Rejects on any other failure, and after `timeoutMs`. */
  fetchText(url: string, headers: Record<string, string>, timeoutMs: number): Promise<string | undefined>;
  /**
   * Calls the unary gRPC method at `url` with each encoded request, without TLS. A call that the server answers with
   * an error gives undefined. Rejects on any other failure, and after `timeoutMs`.
   */
  callGrpc(url: string, requests: readonly Uint8Array[], timeoutMs: number): Promise<(Uint8Array | undefined)[]>;

  /** Whether a job could create files in this folder. The path is the job's own: `CHIPMUX_ROOT` is not applied. */
  canWriteIn(folder: string): boolean;
  /** A folder under `/tmp` that belongs to this user alone, created if need be, as a path to give to a job. */
  scratchFolder(name: string): string | undefined;
  /** Tells the user about something that went wrong but stops nothing. */
  warn(message: string): void;
}
