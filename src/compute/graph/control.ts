import * as g from "./build.js";
import { inOrder, type Node, type Region } from "./node.js";
import { faultCodeIn } from "./requirements.js";

// Branches and loops. A function builds each region, and may read any node. The nodes that it makes are computed within
// the region. Those that existed before are computed outside it.

/** A region that can still get further inputs and outputs. */
class Draft {
  readonly #firstSerial = g.nextSerial();
  readonly inputs: Node[];
  readonly outputs: Node[];

  /** `build` gets a stand-in for each of `likes`. Only those that have elements become inputs. */
  constructor(likes: readonly Node[], build: (values: Node[]) => Node[]) {
    const values = likes.map((like) => (g.hasElements(like) ? parameterLike(like) : like));
    this.inputs = values.filter(g.hasElements);
    this.outputs = build(values);
  }

  /** Undefined if nothing within can fail. A divisor is always checked, as there is no telling who will run it. */
  faultCode(): Node | undefined {
    return faultCodeIn(this.finish().region.nodes, true);
  }

  /** @param more Further outputs. */
  finish(...more: Node[]): { region: Region; outside: Node[] } {
    const outputs = [...this.outputs.filter(g.hasElements), ...more];
    const isOutside = (node: Node) =>
      node.op === "input" || (node.serial < this.#firstSerial && !this.inputs.includes(node));
    const all = inOrder(outputs, isOutside);
    return {
      region: { inputs: this.inputs, outputs, nodes: all.filter((node) => !isOutside(node)) },
      outside: all.filter(isOutside),
    };
  }
}

export function parameterLike({ dtype, shape }: Node): Node {
  return g.make({ op: "parameter" }, [], dtype, shape);
}

function resultsOf(control: Node, likes: readonly Node[]): Node[] {
  let index = 0;
  return likes.map((like) =>
    g.hasElements(like)
      ? g.make({ op: "result", index: index++ }, [control], like.dtype, like.shape)
      : g.filled(0, like.dtype, like.shape),
  );
}

function noFault(): Node {
  return g.constant(0, "int32");
}

/** The two functions must give the same dtypes and shapes. */
export function branch(condition: Node, buildIfTrue: () => Node[], buildIfFalse: () => Node[]): Node[] {
  const drafts = [new Draft([], buildIfTrue), new Draft([], buildIfFalse)] as const;
  const codes = drafts.map((draft) => draft.faultCode());
  const canFail = codes.some(Boolean);
  const finish = (side: 0 | 1) => drafts[side].finish(...(canFail ? [codes[side] ?? noFault()] : []));
  const [ifTrue, ifFalse] = [finish(0), finish(1)];
  const faultIndex = canFail ? ifTrue.region.outputs.length - 1 : undefined;
  const inputs = [condition, ...new Set([...ifTrue.outside, ...ifFalse.outside])];
  const control = g.make(
    { op: "branch", ifTrue: ifTrue.region, ifFalse: ifFalse.region, faultIndex },
    inputs,
    "bool",
    [],
  );
  return resultsOf(control, drafts[0].outputs);
}

/**
 * Replaces the values by what `renew` makes of them, in the same dtypes and shapes, for as long as `goesOn` holds. A
 * failure in `renew` ends it. `goesOn` must be one that cannot fail.
 */
export function loop(
  first: readonly Node[],
  goesOn: (values: Node[]) => Node,
  renew: (values: Node[]) => Node[],
): Node[] {
  const bodyDraft = new Draft(first, renew);
  const code = bodyDraft.faultCode();
  const carried = code ? [...first, noFault()] : first;
  if (code) bodyDraft.inputs.push(parameterLike(code));
  const body = bodyDraft.finish(...(code ? [code] : []));
  const condition = new Draft(carried, (values) => {
    const wanted = goesOn(values.slice(0, first.length));
    return [code ? g.and(wanted, g.eq(values.at(-1) as Node, 0)) : wanted];
  }).finish();
  const faultIndex = code && body.region.outputs.length - 1;
  const inputs = [...carried.filter(g.hasElements), ...new Set([...condition.outside, ...body.outside])];
  const control = g.make(
    { op: "loop", condition: condition.region, body: body.region, faultIndex },
    inputs,
    "bool",
    [],
  );
  return resultsOf(control, first);
}

/** A function for a runtime to call, such as the comparison of a sort. It reads nothing from outside. */
export function regionOf(likes: readonly Node[], build: (values: Node[]) => Node[]): Region {
  return new Draft(likes, build).finish().region;
}
