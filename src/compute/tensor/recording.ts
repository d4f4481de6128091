import { usageError } from "../../common/errors.js";
import type { Context } from "../device/context.js";
import type { Node } from "../graph/node.js";
import type { Captures, Write } from "./captures.js";
import { mapLeaves, Slot } from "./nested.js";
import { scope } from "./scope.js";
import type { Storage } from "./storage.js";
import { Tensor } from "./tensor.js";
import { Trace } from "./trace.js";
import { View } from "./view.js";

/** What a finished trace leaves. It refers to neither the function nor its arguments, so those can be collected. */
export interface Recording {
  captures: Captures;
  /** Empty for a nested trace, whose writes belong to the outermost one. */
  writes: Write[];
  results: Node[];
  /** The returned value, with a slot for each tensor. */
  skeleton: unknown;
}

/** @param bound The positions of the tensor arguments that get no stand-in, and so count as tensors from outside. */
export function record<Args extends unknown[]>(
  fn: (...args: Args) => unknown,
  args: Args,
  bound?: ReadonlySet<number>,
): Recording {
  const trace = new Trace();
  let argumentCount = 0;
  const toStandIn = (leaf: unknown) => {
    if (!(leaf instanceof View)) return leaf;
    const index = argumentCount++;
    return new Tensor(trace.outer || bound?.has(index) ? leaf.with() : trace.argument(leaf, index));
  };
  try {
    // The recording is not returned from the scope, which would search the whole graph for tensors.
    let recording: Recording | undefined;
    scope(() => {
      recording = trace.run(() => recordingOf(trace, fn(...(mapLeaves(args, toStandIn) as Args))));
    });
    return requireEffect(recording as Recording, trace);
  } catch (error) {
    if (!trace.outer) trace.captures.dispose();
    throw error;
  }
}

function recordingOf(trace: Trace, returned: unknown): Recording {
  const { captures, outer } = trace;
  const writes = outer ? new Map<Storage, Write>() : captures.writes();
  const written: Storage[] = [...writes.keys()];
  const results: Node[] = [];
  const toSlot = (leaf: unknown) => {
    if (!(leaf instanceof View)) return leaf;
    // `x.add_(1)` gives x itself, and a copy of a whole cache would undo the gain of writing it in place.
    const position = leaf.live().isWhole ? written.indexOf(leaf.storage) : -1;
    return position < 0 ? new Slot(results.push(trace.read(leaf)) - 1) : new Slot(position, true);
  };
  return { captures, writes: [...writes.values()], results, skeleton: mapLeaves(returned, toSlot) };
}

function requireEffect(recording: Recording, { outer }: Trace): Recording {
  const { captures, results, writes } = recording;
  captures.context?.assertOpen();
  if (outer || results.length + writes.length > 0) return recording;
  const message = "expected the jit function to return a Tensor or to change one, but it returned none";
  throw usageError(message, "Return what it computes.");
}

/** What the function has returned, as tensors of the trace that it was recorded within. */
export function inlined({ captures, results, skeleton }: Recording, outer: Trace): unknown {
  return filledIn(skeleton, ({ index }) => outer.result(captures.context as Context, results[index] as Node));
}

export function filledIn(skeleton: unknown, viewFor: (slot: Slot) => View): unknown {
  return mapLeaves(skeleton, (leaf) => (leaf instanceof Slot ? new Tensor(viewFor(leaf)) : leaf));
}
