import { usageError } from "../../common/errors.js";
import type { Context } from "../device/context.js";
import type { Node } from "../graph/node.js";
import { mapLeaves, Slot } from "./nested.js";
import { Plan } from "./plan.js";
import { scope } from "./scope.js";
import { Tensor } from "./tensor.js";
import { Trace } from "./trace.js";
import { type Storage, View } from "./view.js";

/** What one call of a function on stand-ins has shown. It leads back to neither the function nor its arguments. */
export interface Recording {
  trace: Trace;
  context: Context;
  results: Node[];
  /** The returned value, with a slot for each tensor. */
  skeleton: unknown;
}

export function record<Args extends unknown[]>(fn: (...args: Args) => unknown, args: Args): Recording {
  const trace = new Trace();
  const results: Node[] = [];
  let argumentCount = 0;
  const toStandIn = (leaf: unknown) =>
    leaf instanceof View ? new Tensor(trace.argument(leaf, argumentCount++)) : leaf;
  const toSlot = (leaf: unknown) => (leaf instanceof View ? new Slot(results.push(trace.read(leaf)) - 1) : leaf);
  try {
    const skeleton = scope(() => trace.run(() => mapLeaves(fn(...(mapLeaves(args, toStandIn) as Args)), toSlot)));
    const context = trace.context?.assertOpen();
    if (context && results.length > 0) return { trace, context, results, skeleton };
    throw usageError("expected the jit function to return a Tensor, but it returned none", "Return what it computes.");
  } catch (error) {
    disposeAll(trace.constants);
    throw error;
  }
}

/** A recording, compiled for its device. */
export class Compiled {
  readonly context: Context;
  readonly #plan: Plan;
  readonly #skeleton: unknown;
  readonly #constants: View[];
  readonly #seen: [Storage, number][];

  constructor({ trace, context, results, skeleton }: Recording) {
    this.context = context;
    this.#skeleton = skeleton;
    this.#constants = trace.constants;
    this.#seen = [...trace.seen];
    try {
      this.#plan = new Plan(context.device, trace.feeds, results);
    } catch (error) {
      disposeAll(trace.constants);
      throw error;
    }
  }

  /** Whether a tensor from outside the function has since been given another shape or storage. */
  get isStale(): boolean {
    return this.#seen.some(([storage, reshapes]) => storage.reshapes !== reshapes);
  }

  run(views: View[]): unknown {
    const outputs = this.#plan.run(views[0]?.storage.context ?? this.context, views);
    return mapLeaves(this.#skeleton, (leaf) => (leaf instanceof Slot ? new Tensor(outputs[leaf.index] as View) : leaf));
  }

  free(): void {
    this.#plan.free();
    disposeAll(this.#constants);
  }
}

function disposeAll(views: readonly View[]): void {
  for (const view of views) view.dispose();
}
