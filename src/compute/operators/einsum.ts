import { product, range } from "../../common/collections.js";
import { type ChipmuxError, usageError } from "../../common/errors.js";
import { plural } from "../../common/text.js";
import { describe } from "../array/describe.js";
import { broadcastShapes } from "../array/shape.js";
import { expectShape, misfit, positions, wide } from "../graph/axes.js";
import * as g from "../graph/build.js";
import { takeAt } from "../graph/indexing.js";
import type { Node } from "../graph/node.js";
import { multiply } from "./matrix.js";
import { NUMBERS, promoteAll, within } from "./operand.js";
import { operator } from "./operator.js";

/** An array with a label for each axis. Those that an ellipsis stands for are numbers, counted from its end. */
interface Term {
  node: Node;
  labels: Label[];
}

type Label = string | number;

const SUBSCRIPTS = /^[a-z]*(\.{3}[a-z]*)?$/i;

export const einsum = operator("einsum", "t", (operands: Node[], equation: string) => {
  const dtype = within(NUMBERS, promoteAll(operands));
  return evaluateEquation(
    equation,
    operands.map((each) => g.cast(each, dtype)),
  );
});

function badEquation(expected: string, equation: string): ChipmuxError {
  return usageError(
    `expected an equation with ${expected}, but got ${describe(equation)}`,
    'Write it as in "ij,jk->ik".',
  );
}

/** Multiplies the operands from left to right, each pair as one batch of matrices. */
export function evaluateEquation(equation: string, operands: Node[]): Node {
  const [left = "", right, ...surplus] = equation.replaceAll(" ", "").split("->");
  const texts = left.split(",");
  if (surplus.length > 0 || ![...texts, right ?? ""].every((text) => SUBSCRIPTS.test(text)))
    throw badEquation("letters, with at most one ... in each term", equation);
  if (texts.length !== operands.length)
    throw badEquation(`a term for each of ${plural(operands.length, "operand")}`, equation);
  const terms = operands.map((node, index) => ({ node, labels: labelsOf(texts[index] as string, node) }));
  const all = terms.flatMap(({ labels }) => labels);
  const spread = [...new Set(all.filter((label) => typeof label === "number"))].sort((a, b) => b - a);
  const once = all.filter((label) => typeof label === "string" && all.indexOf(label) === all.lastIndexOf(label)).sort();
  const wanted = right === undefined ? [...spread, ...once] : withEllipsisAs(right, spread);
  if (wanted.some((label, at) => !all.includes(label) || wanted.indexOf(label) !== at))
    throw badEquation("a result whose letters differ, and come from the operands", equation);

  const result = terms.map(diagonalOf).reduce((a, b, index) => {
    const later = terms.slice(index + 1).flatMap(({ labels }) => labels);
    return contract(a, b, [...wanted, ...later]);
  });
  return arranged(summed(result, wanted), wanted);
}

function withEllipsisAs(text: string, spread: number[]): Label[] {
  const [before = "", after] = text.split("...");
  return [...before, ...(after === undefined ? [] : [...spread, ...after])];
}

function labelsOf(text: string, node: Node): Label[] {
  const labels = withEllipsisAs(text, range(Math.max(0, node.shape.length - text.replace("...", "").length)).reverse());
  if (labels.length === node.shape.length) return labels;
  throw misfit(`the axes "${text}"`, node);
}

function sizeOf({ node, labels }: Term, label: Label): number {
  return node.shape[labels.indexOf(label)] ?? 1;
}

/** With each label once. */
function diagonalOf(term: Term): Term {
  const labels = [...new Set(term.labels)];
  if (labels.length === term.labels.length) return term;
  const shape = labels.map((label) => sizeOf(term, label));
  expectShape(
    term.node,
    term.labels.map((label) => sizeOf(term, label)),
    "an operand",
  );
  return {
    node: takeAt(
      term.node,
      term.labels.map((label) => positions(shape, labels.indexOf(label))),
    ),
    labels,
  };
}

function summed({ node, labels }: Term, kept: Label[]): Term {
  const axes = range(labels.length).filter((axis) => !kept.includes(labels[axis] as Label));
  const total = axes.length === 0 ? node : g.cast(g.reduce("sum", wide(node), axes, false), node.dtype);
  return { node: total, labels: labels.filter((label) => kept.includes(label)) };
}

function arranged({ node, labels }: Term, order: Label[]): Node {
  return g.transpose(
    node,
    order.map((label) => labels.indexOf(label)),
  );
}

function contract(first: Term, second: Term, kept: Label[]): Term {
  const [a, b] = [summed(first, [...kept, ...second.labels]), summed(second, [...kept, ...first.labels])];
  const shared = a.labels.filter((label) => b.labels.includes(label));
  const [batch, inner] = [true, false].map((isKept) => shared.filter((label) => kept.includes(label) === isKept)) as [
    Label[],
    Label[],
  ];
  const [rows, columns] = [a, b].map(({ labels }) => labels.filter((label) => !shared.includes(label))) as [
    Label[],
    Label[],
  ];
  const sizesOf = (labels: Label[]) =>
    broadcastShapes(...[a, b].map((term) => labels.map((label) => sizeOf(term, label))));
  const asMatrices = (term: Term, ...groups: Label[][]) =>
    g.reshape(
      g.broadcast(arranged(term, groups.flat()), sizesOf(groups.flat())),
      groups.map((group) => product(sizesOf(group))),
    );
  const labels = [...batch, ...rows, ...columns];
  const result = multiply(asMatrices(a, batch, rows, inner), asMatrices(b, batch, inner, columns));
  return { node: g.reshape(result, sizesOf(labels)), labels };
}
