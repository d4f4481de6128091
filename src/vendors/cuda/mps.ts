import type { Environment, Host } from "../../host/host.js";
import type { VendorHolder } from "../vendor.js";

const SERVER = /^(\S*\/)?nvidia-cuda-mps-server(\s|$)/;
const DAEMON = /^(\S*\/)?nvidia-cuda-mps-control(\s|$)/;
/** A server with no client holds about 30 MiB, far less than a program's own context does. */
const LARGEST_IDLE_SERVER_BYTES = 48 * 2 ** 20;

/** The Multi-Process Service's control daemon. Its clients number the GPUs as it does. */
export interface MpsDaemon {
  /** How it selects GPUs. Absent if its environment is hidden from us. */
  selection?: Environment;
}

/** The daemon that a program started here would connect to. */
export function findMpsDaemon(host: Host): MpsDaemon | undefined {
  const folder = host.env.CUDA_MPS_PIPE_DIRECTORY || "/tmp/nvidia-mps";
  if (host.access(`${folder}/control`) === "missing") return undefined;
  const pid = host.readNumber(`${folder}/nvidia-cuda-mps-control.pid`);
  if (pid === undefined || !DAEMON.test(host.processOf(pid)?.command ?? "")) return {};
  // A hidden environment reads like one that sets nothing, so it is known by a variable that every process has.
  if (host.variableOf(pid, "PATH") === undefined) return {};
  const names = ["CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"];
  return { selection: Object.fromEntries(names.map((name) => [name, host.variableOf(pid, name)])) };
}

/** One in another PID namespace has no name here, and is known by its size, where MPS is in use. */
export function isMpsServer(host: Host, { pid, memoryUsedBytes = Number.POSITIVE_INFINITY }: VendorHolder): boolean {
  const command = host.processOf(pid)?.command;
  if (command !== undefined) return SERVER.test(command);
  return memoryUsedBytes <= LARGEST_IDLE_SERVER_BYTES && findMpsDaemon(host) !== undefined;
}
