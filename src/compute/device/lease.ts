import { MessageChannel, type MessagePort, receiveMessageOnPort, Worker } from "node:worker_threads";
import { ChipmuxError, type ErrorDescription, errorFrom } from "../../common/errors.js";
import { packagePath } from "../../common/package.js";
import { findFlag, raiseFlag } from "../../host/flags.js";
import type { Environment } from "../../host/host.js";
import { duplicate } from "../../host/native.js";
import { ownProcessId } from "../../host/processes.js";
import type { Target } from "../driver.js";
import { DRIVERS } from "../drivers/index.js";

// A device is opened in a constructor, yet finding and leasing one is asynchronous, as vendors may be. So a worker thread
// does it while this one waits. The worker stays, idle, to hold the lease, and ends with the thread that started it.

const LONGEST_WAIT_MS = 60_000;

export interface LeaseOrder {
  device: string | number;
  env: Environment;
  /** Shown in `chipmux queue`. */
  argv: string[];
  shareableKinds: string[];
  port: MessagePort;
  /** Counts the worker's answers. */
  answers: Int32Array;
}

export type LeasedDevice = Omit<Target, "plugin">;
/** The lease lasts for as long as `fds` are open. The first is the device's own file. */
export type LeaseAnswer = (LeasedDevice & { fds: number[] }) | { id?: string; error: ErrorDescription };

interface DeviceLease extends LeasedDevice {
  release(): void;
  /** Makes it last until the process ends. `release` then does nothing. */
  keep(): void;
}

/** By host and id. A lease that was joined may have ended since, and could not be joined again. */
const kept = new Map<string, LeasedDevice["lease"]>();

/** @param onUnusable Hears of a device in bad health first, and may throw a more useful error. */
export function leaseDevice(device: string | number, env: Environment, onUnusable: (id: string) => void): DeviceLease {
  const keyOf = (id?: string | number) => `${env.CHIPMUX_ROOT} ${id}`;
  const again = (id: string) => ({ id, env, lease: kept.get(keyOf(id)), release() {}, keep() {} });
  if (kept.has(keyOf(device))) return again(device as string);

  const { port1: port, port2 } = new MessageChannel();
  const answers = new Int32Array(new SharedArrayBuffer(4));
  const shareableKinds = DRIVERS.flatMap(({ kind, isShareable }) => (isShareable ? kind : []));
  const workerData: LeaseOrder = { device, env: { ...env }, argv: process.argv, shareableKinds, port: port2, answers };
  const worker = new Worker(packagePath("dist", "lease-worker.js"), {
    workerData,
    transferList: [port2],
    execArgv: [],
  });
  worker.on("error", () => {}).unref();

  Atomics.wait(answers, 0, 0, LONGEST_WAIT_MS);
  const answer: LeaseAnswer | undefined = receiveMessageOnPort(port)?.message;
  const letGo = () => {
    port.postMessage("release");
    Atomics.wait(answers, 0, 1, LONGEST_WAIT_MS);
    void worker.terminate();
  };
  if (!answer || "error" in answer) {
    void worker.terminate();
    if (answer?.id && kept.has(keyOf(answer.id))) return again(answer.id);
    if (answer?.id && answer.error.code === "DEVICE_UNUSABLE") onUnusable(answer.id);
    if (answer) throw errorFrom(answer.error);
    throw new ChipmuxError(
      "SYSTEM_ERROR",
      `looking for device ${device} did not finish`,
      "See what `chipmux ls` says.",
    );
  }
  const { fds, ...leased } = answer;
  if (kept.has(keyOf(leased.id))) {
    letGo();
    return again(leased.id);
  }
  let isKept = false;
  return {
    ...leased,
    release: () => isKept || letGo(),
    keep() {
      isKept = true;
      // The rest of the lease may be somebody else's by the time that this device is opened again.
      kept.set(keyOf(leased.id), leased.lease && { ...leased.lease, otherPci: [] });
      outliveThread(fds);
    },
  };
}

/** Node closes a worker's descriptors when that ends, but does not know of copies. One set of them is enough. */
function outliveThread(fds: number[]): void {
  const [deviceFile] = fds as [number];
  const copied = { name: `kept by ${JSON.stringify(ownProcessId())}`, from: 0, to: 0 };
  if (findFlag(deviceFile, copied) !== undefined) return;
  raiseFlag(deviceFile, copied);
  for (const fd of fds) duplicate(fd);
}
