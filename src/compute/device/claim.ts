import { MessageChannel, type MessagePort, receiveMessageOnPort, Worker } from "node:worker_threads";
import { ChipmuxError, type ErrorDescription, errorFrom } from "../../common/errors.js";
import { packagePath } from "../../common/package.js";
import type { Environment } from "../../host/host.js";
import type { Target } from "../driver.js";

// A device is opened in a constructor, yet finding and leasing one is asynchronous, as vendors may be. So a worker thread
// does it while this one waits. The worker stays, idle, to hold the lease, and ends with the thread that started it.

const LONGEST_WAIT_MS = 60_000;

export interface ClaimOrder {
  device: string | number;
  env: Environment;
  /** Shown in `chipmux queue`. */
  argv: string[];
  port: MessagePort;
  /** Counts the worker's answers. */
  answers: Int32Array;
}

export type ClaimedDevice = Omit<Target, "plugin">;
export type ClaimAnswer = ClaimedDevice | { id?: string; error: ErrorDescription };

/** @param onUnusable Hears of a device in bad health first, and may throw a more useful error. */
export function claimDevice(
  device: string | number,
  env: Environment,
  onUnusable: (id: string) => void,
): ClaimedDevice & { release(): void } {
  const { port1: port, port2 } = new MessageChannel();
  const answers = new Int32Array(new SharedArrayBuffer(4));
  const workerData: ClaimOrder = { device, env: { ...env }, argv: process.argv, port: port2, answers };
  const worker = new Worker(packagePath("dist", "claim-worker.js"), {
    workerData,
    transferList: [port2],
    execArgv: [],
  });
  worker.on("error", () => {}).unref();

  Atomics.wait(answers, 0, 0, LONGEST_WAIT_MS);
  const answer: ClaimAnswer | undefined = receiveMessageOnPort(port)?.message;
  if (!answer || "error" in answer) {
    void worker.terminate();
    if (answer?.id && answer.error.code === "DEVICE_UNUSABLE") onUnusable(answer.id);
    if (answer) throw errorFrom(answer.error);
    throw new ChipmuxError(
      "SYSTEM_ERROR",
      `looking for device ${device} did not finish`,
      "See what `chipmux ls` says.",
    );
  }
  const release = () => {
    port.postMessage("release");
    Atomics.wait(answers, 0, 1, LONGEST_WAIT_MS);
    void worker.terminate();
  };
  return { ...answer, release };
}
