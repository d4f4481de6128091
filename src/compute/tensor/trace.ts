import { ChipmuxError } from "../../common/errors.js";
import { requireFit } from "../array/elements.js";
import type { ScalarValue } from "../array/scalar.js";
import type { Context } from "../device/context.js";
import * as g from "../graph/build.js";
import type { Node } from "../graph/node.js";
import { readStrided, writeStrided } from "../graph/strided.js";
import type { Operand } from "../operators/operand.js";
import { Captures, type Contents } from "./captures.js";
import { scalarOperand } from "./scalars.js";
import { type DeviceStorage, type Storage, TracedStorage } from "./storage.js";
import { View } from "./view.js";

/**
 * One call of a function on stand-ins, during which operators add to a graph instead of running. A trace that starts within
 * another adds to the same graph and can use that one's tensors, but has tensors of its own.
 */
export class Trace {
  static #innermost?: Trace;

  readonly outer = Trace.current;
  readonly captures: Captures = this.outer?.captures ?? new Captures();
  readonly #storages: TracedStorage[] = [];

  static get current(): Trace | undefined {
    return Trace.#innermost;
  }

  /** Runs `body` on the device itself, even during a trace. */
  static outside<T>(body: () => T): T {
    const current = Trace.#innermost;
    Trace.#innermost = undefined;
    try {
      return body();
    } finally {
      Trace.#innermost = current;
    }
  }

  /** Runs `body` under this trace. The trace's tensors are disposed of afterwards, even those that `body` has kept. */
  run<T>(body: () => T): T {
    Trace.#innermost = this;
    try {
      return body();
    } finally {
      Trace.#innermost = this.outer;
      for (const storage of this.#storages) storage.free();
    }
  }

  /** A stand-in for an argument of the outermost function. */
  argument(view: View, index: number): View {
    const standIn = this.#viewOf(view.storage.context, this.captures.feeds.operand(view, index));
    this.captures.addArgument(index, standIn.storage as TracedStorage);
    return standIn;
  }

  /** A stand-in that derivatives can be taken with respect to. */
  variable(view: View): View {
    const standIn = this.#viewOf(view.storage.context, g.named("variable", this.read(view)));
    (standIn.storage as TracedStorage).isVariable = true;
    return standIn;
  }

  /** Takes over a view that has just been uploaded. */
  constant(view: View): View {
    this.captures.constants.push(view);
    return this.result(view.storage.context, this.read(view));
  }

  result(context: Context, node: Node): View {
    return this.#viewOf(context, node, this);
  }

  operand(operand: View | ScalarValue): Operand {
    if (operand instanceof View) return this.read(operand);
    return scalarOperand(operand, (dtype, exact) => {
      if (exact) requireFit(operand, dtype);
      return g.constant(operand, dtype);
    });
  }

  read(view: View): Node {
    const { storage, layout, spec } = view.live();
    const { node } = this.#contentsOf(storage);
    if (storage instanceof TracedStorage) storage.wasRead = true;
    return spec.size === 0 ? g.filled(0, spec.dtype, spec.shape) : readStrided(node, layout);
  }

  write({ storage, layout }: View, values: View): void {
    const traced = storage instanceof TracedStorage ? storage : undefined;
    if (traced?.isVariable) throw notTraceable("change a tensor that its gradient is taken for");
    // With a constant offset, the graph would join a new storage from pieces. With an operand, it can write in place.
    const wantsOperand = !traced?.maker && storage.context.device.tensors.slicesAtOperands;
    const start = wantsOperand ? g.literal(BigInt64Array.of(BigInt(layout.offset)), "int64", [1]) : undefined;
    const contents = this.#contentsOf(storage);
    contents.node = writeStrided(contents.node, layout, this.read(values), start);
  }

  #contentsOf(storage: Storage): Contents {
    this.captures.enter(storage.context);
    return storage instanceof TracedStorage ? storage : this.captures.contentsOf(storage as DeviceStorage);
  }

  #viewOf(context: Context, node: Node, maker?: Trace): View {
    this.captures.enter(context);
    const storage = new TracedStorage(context, node, maker);
    this.#storages.push(storage);
    return new View(storage);
  }
}

export function requireReshapable({ storage }: View): void {
  const trace = Trace.current;
  if (trace && !(storage instanceof TracedStorage && storage.maker === trace))
    throw notTraceable("change the shape or storage of its arguments, or of tensors from outside it");
}

export function notTraceable(what: string, fix = "Return the tensor, and do that outside."): ChipmuxError {
  return new ChipmuxError("NOT_TRACEABLE", `a function under jit or grad cannot ${what}`, fix);
}
