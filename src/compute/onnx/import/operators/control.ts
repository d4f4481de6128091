import { ChipmuxError } from "../../../../common/errors.js";
import { specOf } from "../../../array/shape.js";
import type { ValueInfo } from "../../../array/values.js";
import { dim, misfit, moveAxis } from "../../../graph/axes.js";
import * as g from "../../../graph/build.js";
import { branch, loop } from "../../../graph/control.js";
import { fold, knownNumbers } from "../../../graph/fold.js";
import type { Node } from "../../../graph/node.js";
import {
  type Attributes,
  BODY,
  type Body,
  type ControlCall,
  type Definitions,
  defineControl,
  type Lowering,
  MAYBE_NUMBERS,
  NUMBER,
} from "../definition.js";
import { isPlain, type Value } from "../values.js";
import { scalar, stack } from "./common.js";

// A branch or a loop is the device's own wherever the shapes within it are fixed. Otherwise the host follows it, and the
// device gets the nodes that run, one after another.

/** The limit for a loop that the host follows, since each round adds to the graph. */
const MOST_UNROLLED_ROUNDS = 10_000;

/** A Loop or a Scan. */
interface Rounds {
  /** A 0-d int64, as is `round`. */
  most?: Node;
  /** Whether the first runs. */
  starts: Node;
  first: Value[];
  /** The types of what each round adds to a stack. */
  emitted: (ValueInfo | undefined)[];
  /** Gives whether to go on, the next values, and what it emits. */
  run(values: Value[], round: Node, live: Value[]): Lowering<Value[]>;
}

function areAlike(a: readonly Value[], b: readonly Value[]): boolean {
  const keysOf = (values: readonly Value[]) =>
    values.map((value) => isPlain(value) && specOf(value.dtype, value.shape).key);
  return !keysOf(a).includes(false) && keysOf(a).join() === keysOf(b).join();
}

function isTrue(node: Node): boolean {
  return knownNumbers(fold(node))?.[0] === 1;
}

function branchOnDevice(condition: Node, ifTrue: Body, ifFalse: Body, call: ControlCall): Node[] | undefined {
  return call.onDevice((complete) => {
    let first: Value[] | undefined;
    const build = (body: Body) => () => {
      const results = complete(call.run(body, []));
      first ??= results;
      if (!areAlike(first, results)) throw misfit("branches that give the same shapes");
      return results as Node[];
    };
    return branch(scalar(condition), build(ifTrue), build(ifFalse));
  });
}

/** What a round gives when nothing is known of its values. Undefined if the device cannot run the loop. */
function rehearse({ first, run }: Rounds, call: ControlCall): Node[] | undefined {
  if (!first.every(isPlain)) return undefined;
  const standIns = first.map((node) => (g.sizeOf(node) > 0 ? g.input(node.dtype, node.shape) : node));
  const results = call.onDevice((complete) => complete(run(standIns, g.input("int64", []), [])));
  return results?.every(isPlain) && areAlike(first, results.slice(1, 1 + first.length)) ? results : undefined;
}

/** Gives the count of rounds, the last values and the stacks, which must have room for every round. */
function loopOnDevice({ most, starts, first, run }: Rounds, stacks: Node[], call: ControlCall): Node[] | undefined {
  const results = call.onDevice((complete) =>
    loop(
      [starts, g.constant(0, "int64"), ...(first as Node[]), ...stacks],
      ([goesOn, round]) => (most ? g.and(goesOn as Node, g.lt(round as Node, most)) : (goesOn as Node)),
      ([, given, ...values]) => {
        const round = given as Node;
        const [goesOn, ...made] = complete(run(values.slice(0, first.length), round, [])) as [Node, ...Node[]];
        const grown = values.slice(first.length).map((soFar, index) => {
          const row = g.reshape(made[first.length + index] as Node, soFar.shape.with(0, 1));
          return g.sizeOf(soFar) === 0 ? soFar : g.updateAt(soFar, 0, g.cast(round, "int32"), row);
        });
        return [scalar(goesOn), g.add(round, 1), ...made.slice(0, first.length), ...grown];
      },
    ),
  );
  return results?.slice(1);
}

/** Where only running the loop tells how high its stacks get, it runs twice: first to count the rounds. */
function* countRounds(rounds: Rounds, goesOn: Node, call: ControlCall): Lowering<number | undefined> {
  if (rounds.most && isTrue(rounds.starts) && isTrue(goesOn)) return Math.max(0, yield* call.ask(rounds.most));
  const [count] = loopOnDevice(rounds, [], call) ?? [];
  return count && (yield* call.ask(count));
}

function* unroll({ most, starts, first, emitted, run }: Rounds, call: ControlCall): Lowering<Value[]> {
  const count = most ? yield* call.ask(most) : Number.POSITIVE_INFINITY;
  const rows: Value[][] = [];
  let [goesOn, values] = [starts, first];
  while (rows.length < count && (yield* call.ask(goesOn, [...values, ...rows]))) {
    if (rows.length === MOST_UNROLLED_ROUNDS) {
      const message = `its shapes depend on the round, and it has more than ${MOST_UNROLLED_ROUNDS} rounds`;
      throw new ChipmuxError("UNSUPPORTED", message, "Launch it on cpu:0.");
    }
    const [next, ...made] = yield* run(values, g.constant(rows.length, "int64"), rows);
    [goesOn, values] = [next as Node, made.slice(0, first.length)];
    rows.push(made.slice(first.length));
  }
  const stacks = emitted.map((type, index) =>
    rows.length > 0
      ? stack(
          rows.map((row) => row[index] as Node),
          0,
        )
      : g.filled(0, type?.dtype ?? "float32", [0, ...(type?.shape ?? []).map((size) => Math.max(0, size))]),
  );
  return [...values, ...stacks];
}

/** Gives the last values, and then the stacks. */
function* iterate(rounds: Rounds, call: ControlCall): Lowering<Value[]> {
  const [goesOn, ...made] = rehearse(rounds, call) ?? [];
  if (!goesOn) return yield* unroll(rounds, call);
  const height = rounds.emitted.length > 0 ? yield* countRounds(rounds, goesOn, call) : 0;
  const stacks = made.slice(rounds.first.length).map(({ dtype, shape }) => g.filled(0, dtype, [height ?? 0, ...shape]));
  const results = height === undefined ? undefined : loopOnDevice(rounds, stacks, call);
  return results?.slice(1) ?? (yield* unroll(rounds, call));
}

function always(): Node {
  return g.constant(true, "bool");
}

const SCAN = {
  body: BODY,
  num_scan_inputs: NUMBER,
  scan_input_axes: MAYBE_NUMBERS,
  scan_input_directions: MAYBE_NUMBERS,
  scan_output_axes: MAYBE_NUMBERS,
  scan_output_directions: MAYBE_NUMBERS,
};

function* scan(inputs: Node[], attributes: Attributes<typeof SCAN>, call: ControlCall): Lowering<Value[]> {
  const {
    body,
    scan_input_axes = [],
    scan_input_directions = [],
    scan_output_axes = [],
    scan_output_directions = [],
  } = attributes;
  const first = inputs.slice(0, -attributes.num_scan_inputs);
  const scanned = inputs
    .slice(first.length)
    .map((x, index) => g.reverse(moveAxis(x, scan_input_axes[index] ?? 0, 0), scan_input_directions[index] ? [0] : []));
  const length = dim(scanned[0] as Node, 0);
  if (scanned.some((x) => dim(x, 0) !== length)) throw misfit("inputs of one length", ...scanned);
  const rowOf = (x: Node, round: Node) =>
    length === 0
      ? g.filled(0, x.dtype, x.shape.slice(1))
      : g.reshape(g.sliceAt(x, 0, fold(g.cast(round, "int32")), 1), x.shape.slice(1));
  const results = yield* iterate(
    {
      most: g.constant(length, "int64"),
      starts: always(),
      first,
      emitted: body.outputTypes.slice(first.length),
      *run(values, round, live) {
        return [always(), ...(yield* call.run(body, [...values, ...scanned.map((x) => rowOf(x, round))], live))];
      },
    },
    call,
  );
  const stacks = (results.slice(first.length) as Node[]).map((x, index) =>
    moveAxis(g.reverse(x, scan_output_directions[index] ? [0] : []), 0, scan_output_axes[index] ?? 0),
  );
  return [...results.slice(0, first.length), ...stacks];
}

/** Of a function that the model defines. */
export const CALL = defineControl({ body: BODY }, (inputs: Value[], { body }, call) => call.run(body, inputs));

export const CONTROL: Definitions = {
  If: defineControl(
    { then_branch: BODY, else_branch: BODY },
    function* ([condition]: [Node], { then_branch, else_branch }, call) {
      const results = knownNumbers(condition) ? undefined : branchOnDevice(condition, then_branch, else_branch, call);
      return results ?? (yield* call.run((yield* call.ask(condition)) ? then_branch : else_branch, []));
    },
  ),
  Loop: defineControl({ body: BODY }, ([most, starts, ...first]: [Node?, Node?, ...Value[]], { body }, call) =>
    iterate(
      {
        most: most && scalar(most),
        starts: starts ? scalar(starts) : always(),
        first,
        emitted: body.outputTypes.slice(1 + first.length),
        run(values, round, live) {
          // A body may take these two as lists of one.
          const progress = [round, always()].map((node, index) =>
            g.reshape(node, body.inputTypes[index]?.shape.map(() => 1) ?? []),
          );
          return call.run(body, [...progress.map((node) => fold(node)), ...values], live);
        },
      },
      call,
    ),
  ),
  Scan: defineControl(SCAN, scan, { since: 9 }),
};
