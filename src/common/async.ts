import { types } from "node:util";
import { formatDuration } from "./duration.js";

export interface Deferred<T> {
  promise: Promise<T>;
  resolve(value: T): void;
  reject(error: unknown): void;
}

/** `Promise.withResolvers`, which Node 20 lacks. */
export function deferred<T = void>(): Deferred<T> {
  const settlers = {} as Omit<Deferred<T>, "promise">;
  const promise = new Promise<T>((resolve, reject) => Object.assign(settlers, { resolve, reject }));
  return { promise, ...settlers };
}

/** Whether `promise` settled within `ms`. Leaves no timer behind. */
export async function settlesWithin(promise: Promise<unknown>, ms: number): Promise<boolean> {
  const { promise: expired, resolve } = deferred<boolean>();
  const timer = setTimeout(resolve, ms, false);
  try {
    return await Promise.race([promise.then(() => true), expired]);
  } finally {
    clearTimeout(timer);
  }
}

/** Throws if `result` has not come in time. */
export async function withinTime<T>(result: T | Promise<T>, timeoutMs: number): Promise<T> {
  if (types.isPromise(result) && !(await settlesWithin(result, timeoutMs))) {
    throw new Error(`no answer within ${formatDuration(timeoutMs)}`);
  }
  return result;
}

export function sleep(ms: number): Promise<void> {
  return new Promise((resolve) => setTimeout(resolve, ms));
}

/** Polls for what the kernel will not announce, such as the exit of a process that is not our child. */
export async function becomesTrue(condition: () => boolean, timeoutMs: number): Promise<boolean> {
  const deadline = Date.now() + timeoutMs;
  while (!condition()) {
    if (Date.now() >= deadline) return false;
    await sleep(20);
  }
  return true;
}

export interface Backoff {
  firstMs: number;
  growth: number;
  slowestMs: number;
  /** The wait for the next look does not keep the process alive. */
  inBackground?: boolean;
}

/**
 * Calls `look` at growing intervals for as long as it resolves to true.
 * @returns A function that stops it. A look that is under way finishes, and can ask whether that has happened.
 */
export function pollWithBackoff(
  { firstMs, growth, slowestMs, inBackground }: Backoff,
  look: (isStopped: () => boolean) => Promise<boolean>,
): () => void {
  let timer: NodeJS.Timeout;
  let stopped = false;
  const lookIn = (delayMs: number) => {
    timer = setTimeout(async () => {
      if ((await look(() => stopped)) && !stopped) lookIn(Math.min(delayMs * growth, slowestMs));
    }, delayMs);
    if (inBackground) timer.unref();
  };
  lookIn(firstMs);
  return () => {
    stopped = true;
    clearTimeout(timer);
  };
}

const abortHandlers = new WeakMap<AbortSignal, Set<() => void>>();

/**
 * Like `addEventListener("abort")`, which warns and slows down when thousands of calls share one signal.
 * @returns A function that removes the handler.
 */
export function onAbort(signal: AbortSignal | undefined, handler: () => void): () => void {
  if (!signal) return () => {};
  const handlers = abortHandlers.get(signal) ?? new Set();
  if (!abortHandlers.has(signal)) {
    abortHandlers.set(signal, handlers);
    signal.addEventListener("abort", () => {
      for (const each of handlers) each();
    });
  }
  handlers.add(handler);
  return () => handlers.delete(handler);
}

/** Gives a signal that aborts after `waitMs`, which may be infinite, or when `signal` does. */
export function startDeadline(waitMs: number, signal: AbortSignal | undefined): { signal: AbortSignal; clear(): void } {
  const controller = new AbortController();
  const reach = () => controller.abort();
  const timer = Number.isFinite(waitMs) ? setTimeout(reach, waitMs) : undefined;
  const stopListening = onAbort(signal, reach);
  if (signal?.aborted) reach();
  const clear = () => {
    clearTimeout(timer);
    stopListening();
  };
  return { signal: controller.signal, clear };
}
