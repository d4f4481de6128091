import type { Spec } from "../../array/shape.js";
import { Uses } from "../../async/lifetime.js";
import type { MissedWrites } from "../missed-writes.js";
import type { Plugin } from "./api/plugin.js";
import type { Pointer } from "./api/struct.js";
import type { Sharding } from "./mesh/sharding.js";

/**
 * The PJRT driver's `DeviceBuffer`. It is empty until the stream issues the operation that makes it. It then has one of
 * PJRT's own buffers for each device, or else that operation's error.
 */
export class Cell {
  readonly spec: Spec;
  readonly uses = new Uses(() => this.#destroy());
  /** For a fault code: it has been read, and is 0. */
  isCleared = false;
  /** For a fault code: it is not 0, and the caller has heard of that. */
  isReported = false;
  /** Known once the stream has got to it. */
  sharding?: Sharding;
  readonly #plugin: Plugin;
  #content?: readonly Pointer[] | Error;
  #destroyers?: (() => void)[];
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
  get buffers(): readonly Pointer[] {
    this.#fallback?.missedWrites.check(this);
    if (this.#content && !(this.#content instanceof Error)) return this.#content;
    throw this.#content;
  }

  /** The cell of a fault code that has not been read yet. The elements are valid only if that code is 0. */
  get doubt(): Cell | undefined {
    const doubt = this.#doubt;
    return doubt?.isCleared || (doubt?.isReported && this.#isGuarded) ? undefined : doubt;
  }

  /** A fault only makes it miss some writes, so it can be used again once the fault has been reported. */
  get isGuarded(): boolean {
    return this.#isGuarded;
  }

  /** Whether anything but the caller could still need the elements. */
  get isShared(): boolean {
    return !this.uses.isSole || this.#fallback !== undefined;
  }

  /** Whether it is known by now to have failed. */
  get hasFailed(): boolean {
    return this.#knownFailure() !== undefined;
  }

  /** Throws the failure that is known so far, on any device. */
  requireSound(): void {
    const failure = this.#knownFailure();
    if (failure) throw failure;
  }

  settle(content: readonly Pointer[] | Error, sharding?: Sharding): this {
    this.#content = content;
    this.sharding = sharding;
    if (!(content instanceof Error))
      this.#destroyers = content.map((buffer) => this.#plugin.owe("Buffer_Destroy", { buffer }));
    return this;
  }

  /** Swaps buffers with a cell that has been given the memory or the elements of this one. */
  takeBackFrom(heir: Cell): void {
    [this.#content, heir.#content] = [heir.#content, this.#content];
    [this.#destroyers, heir.#destroyers] = [heir.#destroyers, this.#destroyers];
    [this.sharding, heir.sharding] = [heir.sharding, this.sharding];
    this.#isComputed = heir.#isComputed = false;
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
    this.#destroyBuffers();
    this.#content = old.#content;
    this.sharding = old.sharding;
    this.#fallback = { lender: old.#fallback?.lender ?? old, missedWrites };
    this.#fallback.lender.uses.retain();
    this.doubtBy(old.doubt, old.#isGuarded);
  }

  /** A GPU that is out of memory starts the run without an error, and gives a buffer that holds one. */
  #knownFailure(): Error | undefined {
    const content = this.#content;
    if (!content || content instanceof Error) return content;
    try {
      this.#isComputed ||= content.map((buffer) => this.#isReady(buffer)).every(Boolean);
      return undefined;
    } catch (error) {
      return error as Error;
    }
  }

  /** Throws the buffer's error. */
  #isReady(buffer: Pointer): boolean {
    const plugin = this.#plugin;
    const event = plugin.call("Buffer_ReadyEvent", { buffer }).pointer("event");
    try {
      if (!plugin.isReady(event)) return false;
      plugin.call("Event_Await", { event });
      return true;
    } finally {
      plugin.call("Event_Destroy", { event });
    }
  }

  #destroyBuffers(): void {
    for (const destroy of this.#destroyers ?? []) destroy();
    this.#destroyers = undefined;
  }

  #destroy(): void {
    this.doubtBy(undefined);
    this.#fallback?.missedWrites.forget(this);
    this.#fallback?.lender.uses.release();
    this.#destroyBuffers();
  }
}
