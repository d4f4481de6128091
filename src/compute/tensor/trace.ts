import { ChipmuxError } from "../../common/errors.js";
import { requireFit } from "../array/elements.js";
import type { ScalarValue } from "../array/scalar.js";
import { specOf } from "../array/shape.js";
import { type Context, deviceMismatch } from "../device/context.js";
import * as g from "../graph/build.js";
import type { Node } from "../graph/node.js";
import { readStrided } from "../graph/strided.js";
import type { Operand } from "../operators/operand.js";
import { Feeds } from "./plan.js";
import { scalarOperand } from "./scalars.js";
import { Storage, View } from "./view.js";

/** While one is under way, operators add to its graph instead of running. */
export class Trace {
  static current?: Trace;

  readonly feeds = new Feeds();
  /** Data that the function has put on the device. Whoever keeps the graph must dispose of it. */
  readonly constants: View[] = [];
  /** The storages from outside the function, each with its count of reshapes. */
  readonly seen = new Map<Storage, number>();
  /** That of the first tensor seen. */
  context?: Context;
  readonly #captured = new Map<Storage, Node>();
  readonly #storages: Storage[] = [];

  /** The traced tensors are dead afterwards, wherever they have been put. */
  run<T>(body: () => T): T {
    Trace.current = this;
    try {
      return body();
    } finally {
      Trace.current = undefined;
      for (const storage of this.#storages) storage.free();
    }
  }

  /** A stand-in for an argument of the function. */
  argument(view: View, index: number): View {
    return this.#viewOf(this.enter(view.storage.context), this.feeds.operand(view, index), false);
  }

  /** Takes over a view that has just been uploaded. */
  constant(view: View): View {
    this.constants.push(view);
    return this.result(this.enter(view.storage.context), this.feeds.storage(view.storage));
  }

  result(context: Context, node: Node): View {
    return this.#viewOf(context, node, true);
  }

  operand(operand: View | ScalarValue): Operand {
    if (operand instanceof View) return this.read(operand);
    return scalarOperand(operand, (dtype, exact) => {
      if (exact) requireFit(operand, dtype);
      return g.constant(operand, dtype);
    });
  }

  /** A tensor from outside the function becomes a further input. */
  read(view: View): Node {
    const { storage, layout, spec } = view.live();
    this.enter(storage.context);
    if (!storage.node) this.seen.set(storage, storage.reshapes);
    if (spec.size === 0) return g.filled(0, spec.dtype, spec.shape);
    if (!storage.node && !this.#captured.has(storage)) this.#captured.set(storage, this.feeds.storage(storage));
    return readStrided(storage.node ?? (this.#captured.get(storage) as Node), layout);
  }

  enter(context: Context): Context {
    this.context ??= context;
    if (context.device === this.context.device) return context;
    throw deviceMismatch(
      "every tensor of a jit function",
      this.context.device,
      context.device,
      "Move it with `to` beforehand.",
    );
  }

  #viewOf(context: Context, node: Node, isLocal: boolean): View {
    const storage = Object.assign(new Storage(context, specOf(node.dtype, node.shape)), { node, isLocal });
    this.#storages.push(storage);
    return new View(storage);
  }
}

export function notTraceable(what: string): ChipmuxError {
  return new ChipmuxError("NOT_TRACEABLE", `a jit function cannot ${what}`, "Return the tensor, and do that outside.");
}
