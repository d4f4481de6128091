import { Uses } from "../../lifetime.js";
import type { Spec } from "../../shape.js";
import type { MissedWrites } from "../missed-writes.js";
import type { Pointer } from "./abi.js";
import type { Plugin } from "./plugin.js";

/** A buffer on the device, once the stream has got to it. An operation that fails passes its error on instead. */
export class Cell {
  readonly spec: Spec;
  readonly uses = new Uses(() => this.#destroy());
  /** For a fault code: it has been read, and is 0. */
  isCleared = false;
  readonly #plugin: Plugin;
  #content?: Pointer | Error;
  #doubt?: Cell;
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
    return this.#doubt?.isCleared ? undefined : this.#doubt;
  }

  settle(content: Pointer | Error): this {
    this.#content = content;
    return this;
  }

  doubtBy(faultCode: Cell | undefined): void {
    faultCode?.uses.retain();
    this.#doubt?.uses.release();
    this.#doubt = faultCode;
  }

  /** If this cell has failed, it gets the elements of the one that it is to replace. */
  fallBackOn(old: Cell, missedWrites: MissedWrites<Cell>): void {
    if (!(this.#content instanceof Error) || old.#content instanceof Error) return;
    missedWrites.add(this, this.#content);
    this.#content = old.#content;
    this.#fallback = { lender: old.#fallback?.lender ?? old, missedWrites };
    this.#fallback.lender.uses.retain();
    this.doubtBy(old.doubt);
  }

  #destroy(): void {
    this.doubtBy(undefined);
    this.#fallback?.missedWrites.forget(this);
    if (this.#fallback) this.#fallback.lender.uses.release();
    else if (typeof this.#content === "bigint") this.#plugin.call("Buffer_Destroy", this.#content);
  }
}
