import { isMainThread } from "node:worker_threads";
import { ChipmuxError, usageError } from "../../common/errors.js";
import { describe } from "../array/describe.js";
import { disposedError, Uses } from "../async/lifetime.js";
import type { Device } from "./device.js";
import type { Resource } from "./holdings.js";

/** An Accelerator that is never disposed of keeps its device until the thread ends. */
const open = new Set<Context>();
const byAccelerator = new WeakMap<object, Context>();

// No finalizer runs when a worker ends, and the process goes on.
if (!isMainThread) {
  process.once("exit", () => {
    for (const context of open) context.dispose();
  });
}

/** The inside of one Accelerator or Mesh: its use of a Device, and the owner of all that it makes there. */
export class Context {
  readonly device: Device;
  closed = false;
  /** A call that has one of these keeps the context's tensors in memory, even after the context has closed. */
  readonly uses = new Uses(() => {
    this.device.holdings.disposeOf(this);
    this.device.uses.release();
  });

  constructor(device: Device, accelerator: object) {
    this.device = device;
    byAccelerator.set(accelerator, this);
    open.add(this);
  }

  /** The context of an Accelerator, or of the first one that is open on the device with this id. */
  static of(given: unknown): Context {
    const id = typeof given === "string" ? given.trim().toLowerCase() : undefined;
    const context = id ? [...open].find(({ device }) => device.id === id) : byAccelerator.get(given as object);
    if (context) return context.assertOpen();
    throw usageError(
      `expected an open Accelerator, but got ${describe(given)}`,
      "Open one with `new Accelerator(id)`.",
    );
  }

  assertOpen(): this {
    if (this.closed) throw disposedError(this.device.members ? "Mesh" : "Accelerator");
    return this;
  }

  /**
   * Disposes of `resource` when this context ends or `handle` is collected. `resource` must not lead back to `handle`.
   * @param byteLength How much memory it holds.
   * @returns A function that cancels both, for `resource` to call once it has been disposed of.
   */
  adopt(resource: Resource, handle: object, byteLength: number): () => void {
    return this.device.holdings.add(this, resource, handle, byteLength);
  }

  /** Call it before taking more memory on the device. */
  makeRoom(): void {
    this.device.holdings.makeRoom();
  }

  dispose(): void {
    if (this.closed) return;
    this.closed = true;
    open.delete(this);
    this.uses.release();
  }
}

export function deviceMismatch(what: string, expected: Device, given: Device, fix: string): ChipmuxError {
  return new ChipmuxError("DEVICE_MISMATCH", `expected ${what} on ${expected.id}, but got it on ${given.id}`, fix);
}
