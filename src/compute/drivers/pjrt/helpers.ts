import { type Spec, specOf } from "../../array/shape.js";
import * as g from "../../graph/build.js";
import type { Node } from "../../graph/node.js";
import { formatSharding, type Sharding } from "./mesh/sharding.js";
import type { FixedShardings } from "./mesh/variants.js";

// The driver's own small programs. PJRT's buffers cannot be pointed into or changed, so even reading a range takes one.

/** Computes one result from inputs with the specs of the operands. */
export interface Helper {
  name: string;
  /** The result is going to replace the first operand. */
  isInPlace?: true;
  fixed?: FixedShardings;
  compute(...inputs: Node[]): Node;
}

export const OFFSET = specOf("int64", []);

/** (source, offset) */
export function windowOf({ key, shape, size }: Spec): Helper {
  return {
    name: `window ${key}`,
    compute: (source, offset) => g.reshape(g.sliceAt(g.flatten(source), 0, offset, size), shape),
  };
}

/** (target, source, offset) */
export const WRITE: Helper = {
  name: "write",
  isInPlace: true,
  compute: (target, source, offset) =>
    g.reshape(g.updateAt(g.flatten(target), 0, offset, g.flatten(source)), target.shape),
};

export const LARGER: Helper = { name: "larger", compute: g.max };

/** (source): a copy that is sharded so. */
export function moveTo(sharding: Sharding | undefined): Helper {
  return { name: `move ${formatSharding(sharding)}`, fixed: new Map([[0, sharding]]), compute: (source) => source };
}
