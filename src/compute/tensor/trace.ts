import { ChipmuxError } from "../../common/errors.js";
import { requireFit } from "../array/elements.js";
import type { ScalarValue } from "../array/scalar.js";
import { specOf } from "../array/shape.js";
import type { Context } from "../device/context.js";
import * as g from "../graph/build.js";
import type { Node } from "../graph/node.js";
import { readStrided } from "../graph/strided.js";
import type { Operand } from "../operators/operand.js";
import { Captures } from "./captures.js";
import { scalarOperand } from "./scalars.js";
import { type DeviceStorage, Storage } from "./storage.js";
import { View } from "./view.js";

/** Elements that a graph is going to compute. */
export class TracedStorage extends Storage {
  node: Node;
  /** The one trace that may change it. An argument has none. */
  readonly maker?: Trace;

  constructor(context: Context, node: Node, maker?: Trace) {
    super(context, specOf(node.dtype, node.shape));
    this.node = node;
    this.maker = maker;
  }

  take({ node, spec }: this): void {
    this.node = node;
    this.spec = spec;
  }
}

/**
 * One call of a function on stand-ins, during which operators add to a graph instead of running. A trace that starts within
 * another adds to the same graph and can read that one's tensors, but has arguments and tensors of its own.
 */
export class Trace {
  static #innermost?: Trace;

  readonly outer = Trace.current;
  readonly captures: Captures = this.outer?.captures ?? new Captures();
  readonly #storages: TracedStorage[] = [];

  static get current(): Trace | undefined {
    return Trace.#innermost;
  }

  /** Its tensors are dead afterwards, wherever they have been put. */
  run<T>(body: () => T): T {
    Trace.#innermost = this;
    try {
      return body();
    } finally {
      Trace.#innermost = this.outer;
      for (const storage of this.#storages) storage.free();
    }
  }

  /** A stand-in for an argument of the function. */
  argument(view: View, index: number): View {
    return this.#viewOf(view.storage.context, this.outer?.read(view) ?? this.captures.feeds.operand(view, index));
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
    this.captures.enter(storage.context);
    const whole = storage instanceof TracedStorage ? storage.node : this.captures.inputFor(storage as DeviceStorage);
    return spec.size === 0 ? g.filled(0, spec.dtype, spec.shape) : readStrided(whole, layout);
  }

  #viewOf(context: Context, node: Node, maker?: Trace): View {
    this.captures.enter(context);
    const storage = new TracedStorage(context, node, maker);
    this.#storages.push(storage);
    return new View(storage);
  }
}

export function requireWritable({ storage }: View): void {
  const trace = Trace.current;
  if (trace && !(storage instanceof TracedStorage && storage.maker === trace))
    throw notTraceable("change its arguments or tensors from outside it");
}

export function notTraceable(what: string): ChipmuxError {
  return new ChipmuxError("NOT_TRACEABLE", `a jit function cannot ${what}`, "Return the tensor, and do that outside.");
}
