import * as v from "valibot";
import { range } from "../../../../common/collections.js";
import { along, dim, moveAxis, swapLastAxes, wide } from "../../../graph/axes.js";
import * as g from "../../../graph/build.js";
import { requiringAll } from "../../../graph/indexing.js";
import type { Node } from "../../../graph/node.js";
import * as unary from "../../../operators/unary.js";
import {
  type Attributes,
  type Definitions,
  define,
  IGNORED,
  MAYBE_NUMBER,
  MAYBE_NUMBERS,
  number,
  oneOf,
} from "../definition.js";
import { apply, repeat, splitEvenly, stack } from "./common.js";
import { elu, hardSigmoid, softplus, softsign, thresholdedRelu } from "./elementwise.js";
import { gather } from "./indexing.js";
import { matmul } from "./matrices.js";

type Activation = (x: Node) => Node;

/** With the defaults of the parameters that each takes. */
const ACTIVATIONS: Record<
  string,
  [compute: (x: Node, alpha: number, beta: number) => Node, alpha?: number, beta?: number]
> = {
  relu: [(x) => apply(unary.relu, [x])],
  tanh: [(x) => apply(unary.tanh, [x])],
  sigmoid: [(x) => apply(unary.sigmoid, [x])],
  softsign: [softsign],
  softplus: [softplus],
  elu: [elu, 1],
  leakyrelu: [(x, alpha) => g.where(g.lt(x, 0), g.mul(x, alpha), x), 0.01],
  thresholdedrelu: [thresholdedRelu, 1],
  hardsigmoid: [hardSigmoid, 0.2, 0.5],
  affine: [(x, alpha, beta) => g.add(g.mul(x, alpha), beta), 1, 0],
  scaledtanh: [(x, alpha, beta) => g.mul(g.unary("tanh", g.mul(x, beta)), alpha), 1, 1],
};

const RECURRENT = {
  activations: v.optional(v.array(v.pipe(v.string(), v.toLowerCase(), v.picklist(Object.keys(ACTIVATIONS))))),
  activation_alpha: MAYBE_NUMBERS,
  activation_beta: MAYBE_NUMBERS,
  clip: MAYBE_NUMBER,
  direction: oneOf("forward", "reverse", "bidirectional"),
  hidden_size: IGNORED,
  layout: oneOf(0, 1),
};
export const LSTM = { ...RECURRENT, input_forget: number(0) };

type Settings = Attributes<typeof RECURRENT>;

/** One direction of a layer. */
interface Cell {
  /** What the inputs add to the gates, for all the steps at once. */
  project(x: Node): Node;
  /** The first state is the output. */
  next(projected: Node, states: [Node, Node]): Node[];
}

interface Layer {
  x: Node;
  lengths?: Node;
  /** The first values of the states. */
  states: (Node | undefined)[];
  hiddenSize: number;
  activations: string[];
  cellOf(direction: number, activations: [Activation, Activation, Activation]): Cell;
}

/** For each direction. Each takes the next of the alphas and betas, if it has a use for one. */
function activationsOf(
  { activations, activation_alpha = [], activation_beta = [] }: Settings,
  usual: string[],
): Activation[] {
  const [alphas, betas] = [[...activation_alpha], [...activation_beta]];
  return (activations ?? [...usual, ...usual]).map((name) => {
    const [compute, ...defaults] = ACTIVATIONS[name] as (typeof ACTIVATIONS)[string];
    const [alpha = 0, beta = 0] = defaults.map((value, index) => [alphas, betas][index]?.shift() ?? value);
    return (x) => compute(x, alpha, beta);
  });
}

function clipped(x: Node, { clip }: Settings): Node {
  return clip === undefined ? x : g.clamp(x, -clip, clip);
}

/** A step beyond the end of a sequence gives zeros, and leaves its states alone. */
function runDirection(cell: Cell, x: Node, first: Node[], lengths: Node | undefined, isReverse: boolean): Node[] {
  const [steps, projected] = [dim(x, 0), cell.project(x)];
  const outputs = g.filled(0, x.dtype, [steps, ...(first[0] as Node).shape]);
  return repeat(steps, [outputs, ...first], ([soFar, ...states], round) => {
    const time = isReverse ? g.sub(steps - 1, round) : round;
    const next = cell.next(
      g.reshape(g.sliceAt(projected, 0, time, 1), projected.shape.slice(1)),
      states as [Node, Node],
    );
    const ifWithin = (value: Node, otherwise: Node | number) =>
      lengths ? g.where(g.lt(time, along(lengths, 0, 2)), value, otherwise) : value;
    const output = g.reshape(ifWithin(next[0] as Node, 0), outputs.shape.with(0, 1));
    return [
      g.updateAt(soFar as Node, 0, time, output),
      ...next.map((state, index) => ifWithin(state, states[index] as Node)),
    ];
  });
}

function runLayer(layer: Layer, settings: Settings): Node[] {
  const { layout, direction } = settings;
  const batchSecond = (array: Node) => wide(layout ? moveAxis(array, 0, 1) : array);
  const x = batchSecond(layer.x);
  const given = layer.lengths ?? g.filled(dim(x, 0), "int32", [dim(x, 1)]);
  const lengths = layer.lengths && requiringAll(g.and(g.le(0, given), g.le(given, dim(x, 0))), given);
  const [activations, count] = [activationsOf(settings, layer.activations), layer.activations.length];
  const directions = range(direction === "bidirectional" ? 2 : 1).map((index) => {
    const cell = layer.cellOf(index, activations.slice(index * count) as [Activation, Activation, Activation]);
    const first = layer.states.map((state) =>
      state ? ofDirection(batchSecond(state), index) : g.filled(0, x.dtype, [dim(x, 1), layer.hiddenSize]),
    );
    const [outputs, ...last] = runDirection(cell, x, first, lengths, index === 1 || direction === "reverse");
    // An empty sequence ends in zeros, whatever it began with.
    return [outputs, ...last.map((state) => g.where(along(g.eq(lengths ?? given, 0), 0, 2), 0, state))];
  });
  return range(1 + layer.states.length).map((output) => {
    const stacked = stack(
      directions.map((results) => results[output] as Node),
      output === 0 ? 1 : 0,
    );
    return g.cast(layout ? moveAxis(stacked, -2, 0) : stacked, layer.x.dtype);
  });
}

export function ofDirection(x: Node, direction: number): Node {
  return gather(x, g.constant(direction, "int32"), 0);
}

/** Multiplies by the weights of one direction. */
export type Product = (x: Node, direction: number) => Node;

function productWith(weights: Node): Product {
  return (x, direction) => matmul(x, swapLastAxes(wide(ofDirection(weights, direction))));
}

/** That of the input, and that of the state. */
function biasesOf(biases: Node | undefined, direction: number): (Node | undefined)[] {
  return biases ? splitEvenly(wide(ofDirection(biases, direction)), 0, 2) : [];
}

function plus(x: Node, ...terms: (Node | undefined)[]): Node {
  return terms.reduce((total: Node, term) => (term ? g.add(total, term) : total), x);
}

export type RecurrentInputs = [
  x: Node,
  weights: Node,
  recurrence: Node,
  biases?: Node,
  lengths?: Node,
  hidden?: Node,
  cell?: Node,
  peepholes?: Node,
  ...Node[],
];

export function lstm(
  [x, , , biases, lengths, hidden, cell, peepholes]: RecurrentInputs,
  settings: Attributes<typeof LSTM>,
  { ofInput, ofState, hiddenSize }: { ofInput: Product; ofState: Product; hiddenSize: number },
): Node[] {
  const cellOf: Layer["cellOf"] = (direction, [gate, squash, emit]) => ({
    project: (all) => plus(ofInput(all, direction), ...biasesOf(biases, direction)),
    next(projected, [h, c]) {
      const [input, output, forget, candidate] = splitEvenly(g.add(projected, ofState(h, direction)), 1, 4);
      const [peepIn, peepOut, peepForget] = peepholes ? splitEvenly(wide(ofDirection(peepholes, direction)), 0, 3) : [];
      const opening = (sum: Node, peephole: Node | undefined, seen: Node) =>
        gate(clipped(plus(sum, peephole && g.mul(peephole, seen)), settings));
      const admitted = opening(input, peepIn, c);
      const kept = settings.input_forget ? g.sub(1, admitted) : opening(forget, peepForget, c);
      const next = g.add(g.mul(kept, c), g.mul(admitted, squash(clipped(candidate, settings))));
      return [g.mul(opening(output, peepOut, next), emit(next)), next];
    },
  });
  return runLayer(
    { x, lengths, states: [hidden, cell], hiddenSize, activations: ["sigmoid", "tanh", "tanh"], cellOf },
    settings,
  );
}

const GRU = { ...RECURRENT, linear_before_reset: number(0) };

function gru(
  [x, weights, recurrence, biases, lengths, hidden]: RecurrentInputs,
  settings: Attributes<typeof GRU>,
): Node[] {
  const cellOf: Layer["cellOf"] = (direction, [gate, squash]) => {
    const [inputBias, stateBias] = biasesOf(biases, direction);
    const matrices = splitEvenly(wide(ofDirection(recurrence, direction)), 0, 3);
    const recur = (h: Node, part: number) =>
      plus(matmul(h, swapLastAxes(matrices[part] as Node)), stateBias && splitEvenly(stateBias, 0, 3)[part]);
    return {
      project: (all) => plus(productWith(weights)(all, direction), inputBias),
      next(projected, [h]) {
        const parts = splitEvenly(projected, 1, 3);
        const [update, reset] = [0, 1].map((part) =>
          gate(clipped(g.add(parts[part] as Node, recur(h, part)), settings)),
        ) as [Node, Node];
        const recalled = settings.linear_before_reset ? g.mul(reset, recur(h, 2)) : recur(g.mul(reset, h), 2);
        return [g.add(g.mul(g.sub(1, update), squash(clipped(g.add(parts[2], recalled), settings))), g.mul(update, h))];
      },
    };
  };
  return runLayer(
    { x, lengths, states: [hidden], hiddenSize: dim(recurrence, 2), activations: ["sigmoid", "tanh"], cellOf },
    settings,
  );
}

function rnn([x, weights, recurrence, biases, lengths, hidden]: RecurrentInputs, settings: Settings): Node[] {
  const cellOf: Layer["cellOf"] = (direction, [squash]) => ({
    project: (all) => plus(productWith(weights)(all, direction), ...biasesOf(biases, direction)),
    next: (projected, [h]) => [squash(clipped(g.add(projected, productWith(recurrence)(h, direction)), settings))],
  });
  return runLayer(
    { x, lengths, states: [hidden], hiddenSize: dim(recurrence, 2), activations: ["tanh"], cellOf },
    settings,
  );
}

export const RECURRENCES: Definitions = {
  RNN: define(RECURRENT, rnn, { since: 7 }),
  GRU: define(GRU, gru, { since: 7 }),
  LSTM: define(
    LSTM,
    (inputs: RecurrentInputs, settings) =>
      lstm(inputs, settings, {
        ofInput: productWith(inputs[1]),
        ofState: productWith(inputs[2]),
        hiddenSize: dim(inputs[2], 2),
      }),
    { since: 7 },
  ),
};
