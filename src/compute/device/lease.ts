import { MessageChannel, type MessagePort, receiveMessageOnPort, Worker } from "node:worker_threads";
import { type ErrorDescription, errorFrom } from "../../common/errors.js";
import { packagePath } from "../../common/package.js";
import { findFlag, raiseFlag } from "../../host/flags.js";
import type { Environment } from "../../host/host.js";
import { duplicate } from "../../host/native.js";
import { ownProcessId } from "../../host/processes.js";
import type { Target } from "../driver.js";
import { DRIVERS } from "../drivers/index.js";
import type { DeviceName } from "./name.js";

// `new Accelerator` is synchronous, but finding and leasing a device is not, since a vendor's code may await. So a worker
// thread does both while this one blocks. The worker then stays, idle, to hold the lease. It ends with this thread.

const LONGEST_WAIT_MS = 60_000;

export interface LeaseOrder {
  device: DeviceName;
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

export interface DeviceLease extends LeasedDevice {
  release(): void;
  /** Makes the lease last until the process ends. `release` then does nothing. */
  keep(): void;
}

/** The leases that last until the process ends. One that was joined may have ended since, and could not be joined again. */
const kept = new Map<string, LeasedDevice["lease"]>();

/** @param onUnusable Is told of a device in bad health first, and may throw a more useful error. */
export function leaseDevice(name: DeviceName, env: Environment, onUnusable: (id: string) => void): DeviceLease {
  const keptBefore = findKept(name, env);
  if (keptBefore) return keptBefore;

  const worker = askWorker(name, env);
  const { answer } = worker;
  // Only the answer tells which id a number stands for.
  const keptUnderItsId = answer.id === undefined ? undefined : findKept(answer.id, env);
  if (keptUnderItsId) {
    worker.end();
    return keptUnderItsId;
  }
  if ("error" in answer) {
    worker.end();
    if (answer.id && answer.error.code === "DEVICE_UNUSABLE") onUnusable(answer.id);
    throw errorFrom(answer.error);
  }

  const { fds, ...leased } = answer;
  let isKept = false;
  return {
    ...leased,
    release: () => isKept || worker.end(),
    keep() {
      isKept = true;
      // The lease's other devices may be somebody else's by the time that this one is opened again.
      kept.set(keyOf(leased.id, env), leased.lease && { ...leased.lease, otherPci: [] });
      outliveThread(fds);
    },
  };
}

/** For a device that needs no lease, or whose lease is kept for good. */
export function withNothingToRelease(device: LeasedDevice): DeviceLease {
  return { ...device, release() {}, keep() {} };
}

function keyOf(name: DeviceName, env: Environment): string {
  return `${env.CHIPMUX_ROOT} ${name}`;
}

function findKept(name: DeviceName, env: Environment): DeviceLease | undefined {
  const key = keyOf(name, env);
  return kept.has(key) ? withNothingToRelease({ id: name as string, env, lease: kept.get(key) }) : undefined;
}

/** Blocks until a new worker has leased the device, or has failed to. `end` releases any lease, and stops the worker. */
function askWorker(device: DeviceName, env: Environment): { answer: LeaseAnswer; end(): void } {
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
  const answer: LeaseAnswer = receiveMessageOnPort(port)?.message ?? { error: timedOut(device) };
  const end = () => {
    if ("fds" in answer) {
      port.postMessage("release");
      Atomics.wait(answers, 0, 1, LONGEST_WAIT_MS);
    }
    void worker.terminate();
  };
  return { answer, end };
}

function timedOut(device: DeviceName): ErrorDescription {
  const message = `looking for device ${device} did not finish`;
  return { code: "SYSTEM_ERROR", message, fix: "See what `chipmux ls` says." };
}

/** Node closes a worker's descriptors when it ends, but not copies of them. A flag says that a set has been copied. */
function outliveThread(fds: number[]): void {
  const [deviceFile] = fds as [number];
  const copied = { name: `kept by ${JSON.stringify(ownProcessId())}`, from: 0, to: 0 };
  if (findFlag(deviceFile, copied) !== undefined) return;
  raiseFlag(deviceFile, copied);
  for (const fd of fds) duplicate(fd);
}
