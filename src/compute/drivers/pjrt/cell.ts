import type { Spec } from "../../array/shape.js";
import { Uses } from "../../async/lifetime.js";
import type { MissedWrites } from "../missed-writes.js";
import type { Plugin } from "./api/plugin.js";
import type { Pointer } from "./api/struct.js";

/** A buffer on the device, once the stream has got to it. An operation that fails passes its error on instead. */
export class Cell {
  readonly spec: Spec;
  readonly uses = new Uses(() => this.#destroy());
  /** For a fault code: it has been read, and is 0. */
  isCleared = false;
  /** For a fault code: it is not 0, and the caller has heard of that. */
  isReported = false;
  readonly #plugin: Plugin;
  #content?: Pointer | Error;
  #destroyBuffer?: () => void;
  #doubt?: Cell;
  #isGuarded = false;
  #isComputed = false;
  /** Set if a write has failed, so that this cell shares the buffer of the one that it was to replace. */
  #fallback?: { lender: Cell; missedWrites: MissedWrites<Cell> };

  constructor(plugin: Plugin, spec: Spec) {
    this.#plugin = plugin;
    this.spec = spec;
  }

  /** Throws the error of the operation that has made it, or of a write that it has missed. */
  get buffer(): Pointer {
    this.#fallback?.missedWrites.check(this);
    if (typeof this.#content === "bigint") return this.#content;
    throw this.#content;
  }

  /** A fault code, which must be 0 for the elements to mean anything. Undefined if there is no question of that. */
  get doubt(): Cell | undefined {
    const doubt = this.#doubt;
    return doubt?.isCleared || (doubt?.isReported && this.#isGuarded) ? undefined : doubt;
  }

  /** A fault leaves it sound, and only short of some writes, so it can be used again once that has been reported. */
  get isGuarded(): boolean {
    return this.#isGuarded;
  }

  /** Whether anything but its one holder could still need the elements. */
  get isShared(): boolean {
    return !this.uses.isSole || this.#fallback !== undefined;
  }

  /** As far as is known yet. */
  get hasFailed(): boolean {
    return this.#knownFailure() !== undefined;
  }

  settle(content: Pointer | Error): this {
    this.#content = content;
    if (typeof content === "bigint") this.#destroyBuffer = this.#plugin.owe("Buffer_Destroy", { buffer: content });
    return this;
  }

  /** Swaps buffers with a cell that has been given the memory of this one. */
  takeBackFrom(heir: Cell): void {
    [this.#content, heir.#content] = [heir.#content, this.#content];
    [this.#destroyBuffer, heir.#destroyBuffer] = [heir.#destroyBuffer, this.#destroyBuffer];
  }

  doubtBy(faultCode: Cell | undefined, isGuarded = false): void {
    this.#isGuarded = isGuarded;
    faultCode?.uses.retain();
    this.#doubt?.uses.release();
    this.#doubt = faultCode;
  }

  /** If this cell has failed, it gets the elements of the one that it is to replace. */
  fallBackOn(old: Cell, missedWrites: MissedWrites<Cell>): void {
    const failure = this.#knownFailure();
    if (!failure || old.#knownFailure()) return;
    missedWrites.add(this, failure);
    this.#destroyBuffer?.();
    this.#destroyBuffer = undefined;
    this.#content = old.#content;
    this.#fallback = { lender: old.#fallback?.lender ?? old, missedWrites };
    this.#fallback.lender.uses.retain();
    this.doubtBy(old.doubt, old.#isGuarded);
  }

  /** A GPU that is out of memory starts the run without an error, and gives a buffer that holds one. */
  #knownFailure(): Error | undefined {
    const plugin = this.#plugin;
    if (typeof this.#content !== "bigint") return this.#content;
    if (this.#isComputed) return undefined;
    const event = plugin.call("Buffer_ReadyEvent", { buffer: this.#content }).pointer("event");
    try {
      if (!plugin.call("Event_IsReady", { event }).number("is_ready")) return undefined;
      plugin.call("Event_Await", { event });
      this.#isComputed = true;
      return undefined;
    } catch (error) {
      return error as Error;
    } finally {
      plugin.call("Event_Destroy", { event });
    }
  }

  #destroy(): void {
    this.doubtBy(undefined);
    this.#fallback?.missedWrites.forget(this);
    this.#fallback?.lender.uses.release();
    this.#destroyBuffer?.();
  }
}
