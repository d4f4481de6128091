import { type ErrorDescription, errorFrom } from "../../common/errors.js";
import { isFloat } from "../array/dtype.js";
import { toElement } from "../array/scalar.js";
import * as g from "./build.js";
import { type Graph, graphOf, type Node, type Requirement } from "./node.js";

// Requirements are the rules that only a run's values can break. A runtime that cannot raise an error for one computes
// a fault code instead.

const FAILURES: Record<Requirement, ErrorDescription> = {
  nonZeroDivisor: {
    code: "COMPUTE_FAILED",
    message: "integer division by zero",
    fix: "Check the values of the divisor.",
  },
  longEnoughSource: {
    code: "SHAPE_MISMATCH",
    message: "maskedScatter: expected a source with an element for each that the mask has set, but got a shorter one",
    fix: "Check the mask.",
  },
  indexInRange: {
    code: "COMPUTE_FAILED",
    message: "an index is out of range",
    fix: "Check the indices, such as token ids, against the size of what they point into.",
  },
  validWeights: {
    code: "COMPUTE_FAILED",
    message: "multinomial: expected finite weights from 0, and one above 0 in each row",
    fix: "Turn logits into probabilities with `softmax`.",
  },
  validRepeats: {
    code: "COMPUTE_FAILED",
    message: "repeatInterleave: expected repeats from 0 that add up to outputSize, if that is given",
    fix: "Check the repeats.",
  },
};
const REQUIREMENTS = Object.keys(FAILURES) as Requirement[];

/** Never 0, which stands for no failure. */
export function faultCodeOf(requirement: Requirement): number {
  return REQUIREMENTS.indexOf(requirement) + 1;
}

export function throwIfFault(faultCode: number): void {
  const failure = FAILURES[REQUIREMENTS[faultCode - 1] as Requirement];
  if (failure) throw errorFrom(failure);
}

/**
 * The graph with one more output, its fault code as a 0-d int32. Undefined if no values can break it.
 * @param checksDivisors The runtime would divide an integer by zero without an error.
 */
export function withFaultCode(graph: Graph, { checksDivisors = false } = {}): Graph | undefined {
  const code = faultCodeIn(graph.nodes, checksDivisors);
  return code && { ...graph, ...graphOf([...graph.outputs, code]), inputs: graph.inputs };
}

/** Undefined if none of them can fail. */
export function faultCodeIn(nodes: readonly Node[], checksDivisors: boolean): Node | undefined {
  const codeUnless = (holds: Node, requirement: Requirement) =>
    g.where(holds, 0, g.constant(faultCodeOf(requirement), "int32"));
  const codeOf = (node: Node) => {
    if (node.op === "require") return codeUnless(node.inputs[1] as Node, node.requirement);
    if (!("faultIndex" in node) || node.faultIndex === undefined) return [];
    return g.make({ op: "result", index: node.faultIndex }, [node], "int32", []);
  };
  const codes = [
    ...nodes.flatMap(codeOf),
    ...(checksDivisors ? doubtfulDivisors(nodes) : []).map((divisor) =>
      codeUnless(g.reduce("min", g.flatten(g.ne(divisor, 0)), [0], false), "nonZeroDivisor"),
    ),
  ];
  return codes.length === 0 ? undefined : codes.reduce((a, b) => g.max(a, b));
}

export function mayDivideByZero(node: Node): boolean {
  if (node.op !== "binary" || (node.fn !== "div" && node.fn !== "fmod") || isFloat(node.dtype)) return false;
  const divisor = node.inputs[1] as Node;
  return divisor.op !== "constant" || !toElement(divisor.value, divisor.dtype);
}

function doubtfulDivisors(nodes: readonly Node[]): Node[] {
  return [...new Set(nodes.filter(mayDivideByZero).map(({ inputs }) => inputs[1] as Node))];
}
