import { usageError } from "../../common/errors.js";
import type { Context } from "../device/context.js";
import type { Node } from "../graph/node.js";
import type { Captures } from "./captures.js";
import { mapLeaves, Slot } from "./nested.js";
import { Plan } from "./plan.js";
import { scope } from "./scope.js";
import { Tensor } from "./tensor.js";
import { Trace } from "./trace.js";
import { View } from "./view.js";

/** What one call of a function on stand-ins has shown. It leads back to neither the function nor its arguments. */
export interface Recording {
  captures: Captures;
  results: Node[];
  /** The returned value, with a slot for each tensor. */
  skeleton: unknown;
}

export function record<Args extends unknown[]>(fn: (...args: Args) => unknown, args: Args): Recording {
  const trace = new Trace();
  const { captures } = trace;
  const results: Node[] = [];
  let argumentCount = 0;
  const toStandIn = (leaf: unknown) =>
    leaf instanceof View ? new Tensor(trace.argument(leaf, argumentCount++)) : leaf;
  const toSlot = (leaf: unknown) => (leaf instanceof View ? new Slot(results.push(trace.read(leaf)) - 1) : leaf);
  try {
    const skeleton = scope(() => trace.run(() => mapLeaves(fn(...(mapLeaves(args, toStandIn) as Args)), toSlot)));
    if (captures.context?.assertOpen() && results.length > 0) return { captures, results, skeleton };
    throw usageError("expected the jit function to return a Tensor, but it returned none", "Return what it computes.");
  } catch (error) {
    if (!trace.outer) captures.dispose();
    throw error;
  }
}

/** What the function has returned, as tensors of the trace that it was recorded within. */
export function inlined({ captures, results, skeleton }: Recording, outer: Trace): unknown {
  return filledIn(
    skeleton,
    results.map((node) => outer.result(captures.context as Context, node)),
  );
}

function filledIn(skeleton: unknown, views: readonly View[]): unknown {
  return mapLeaves(skeleton, (leaf) => (leaf instanceof Slot ? new Tensor(views[leaf.index] as View) : leaf));
}

/** A recording, compiled for its device. */
export class Compiled {
  readonly context: Context;
  readonly #captures: Captures;
  readonly #plan: Plan;
  readonly #skeleton: unknown;

  constructor({ captures, results, skeleton }: Recording) {
    this.context = captures.context as Context;
    this.#captures = captures;
    this.#skeleton = skeleton;
    try {
      this.#plan = new Plan(this.context.device, captures.feeds, results);
    } catch (error) {
      captures.dispose();
      throw error;
    }
  }

  get isStale(): boolean {
    return this.#captures.isStale;
  }

  run(views: View[]): unknown {
    return filledIn(this.#skeleton, this.#plan.run(views[0]?.storage.context ?? this.context, views));
  }

  free(): void {
    this.#plan.free();
    this.#captures.dispose();
  }
}
