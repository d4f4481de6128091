import { ChipmuxError } from "../../../../common/errors.js";
import { formatShape } from "../../../array/describe.js";
import { type Shape, sameShape } from "../../../array/shape.js";
import { Uses } from "../../../async/lifetime.js";
import type { Graph } from "../../../graph/node.js";
import type { Compiler } from "../compiler.js";
import type { Program, Programs } from "../program.js";
import type { Interface } from "../signature.js";
import { type Annotate, emitAnnotatable } from "../stablehlo/emit.js";
import { formatSharding, type Sharding, type Shardings, sameSharding, shardShapeOf } from "./sharding.js";

/** The shardings that some outputs must have, by their positions. XLA chooses for the others. */
export type FixedShardings = ReadonlyMap<number, Sharding | undefined>;

/** A graph on a mesh. It is compiled once for each way that its inputs are sharded. */
export class Variants implements Programs {
  readonly uses = new Uses(() => {
    for (const program of this.#compiled.values()) program.uses.release();
  });
  readonly #compiled = new Map<string, Program>();
  readonly #compiler: Compiler;
  readonly #annotate: Annotate;
  readonly #inputs: readonly Shape[];
  readonly #outputs: readonly Shape[];
  /** For each output that takes the place of an input, the position of that. */
  readonly #forebears: [output: number, input: number][];
  readonly #fixed: FixedShardings;

  constructor(compiler: Compiler, graph: Graph, isForCpu: boolean, fixed: FixedShardings = new Map()) {
    const { inputs, outputs, state, heirs } = graph;
    this.#compiler = compiler;
    this.#annotate = emitAnnotatable(graph, { isForCpu });
    this.#inputs = inputs.map(({ shape }) => shape);
    this.#outputs = outputs.map(({ shape }) => shape);
    this.#forebears = Array.from(state ?? heirs ?? [], ([input, output]) => [output, inputs.indexOf(input)]);
    this.#fixed = fixed;
  }

  programFor(inputs: Shardings): Program {
    const key = inputs.map(formatSharding).join();
    const program = this.#compiled.get(key) ?? this.#compile(inputs);
    this.#compiled.set(key, program);
    return program;
  }

  #compile(inputs: Shardings): Program {
    const fixed: FixedShardings = new Map([
      ...this.#unevenOutputs(inputs),
      ...this.#forebears.map(([output, input]) => [output, inputs[input]] as const),
      ...this.#fixed,
    ]);
    const text = this.#annotate({
      inputs: inputs.map(formatSharding),
      outputs: this.#outputs.map((_, index) => (fixed.has(index) ? formatSharding(fixed.get(index)) : undefined)),
    });
    return this.#compiler.programOf(text, {
      freeOutputs: this.#outputs.map((_, index) => !fixed.has(index)),
      check: ({ inputs: takes, outputs: gives, shardings }: Interface) => {
        for (const [index, shape] of this.#inputs.entries())
          requireAsAsked(shape, inputs[index], takes[index]?.shape, shardings?.inputs[index]);
        for (const [index, shape] of this.#outputs.entries()) {
          const actual = shardings?.outputs[index];
          requireAsAsked(shape, fixed.has(index) ? fixed.get(index) : actual, gives[index]?.shape, actual);
        }
      },
    });
  }

  /**
   * XLA would gather an output rather than split it unevenly. So an output with an input's uneven axis is split like
   * it.
   */
  #unevenOutputs(inputs: Shardings): [number, Sharding][] {
    const uneven = this.#inputs.flatMap((shape, index) =>
      (inputs[index]?.parts ?? []).flatMap((count, axis) => {
        const [size, { devices }] = [shape[axis] as number, inputs[index] as Sharding];
        return size % count === 0 ? [] : [{ axis, size, count, devices }];
      }),
    );
    return this.#outputs.flatMap((shape, index) => {
      const match = uneven.find(({ axis, size }) => shape[axis] === size);
      if (!match) return [];
      const parts = shape.map((_, axis) => (axis === match.axis ? match.count : 1));
      return [[index, { parts, devices: match.devices }]];
    });
  }
}

/** A plugin is not sure to check its buffers, and would then compute on the wrong elements. */
function requireAsAsked(shape: Shape, asked: Sharding | undefined, shard: Shape = [], actual?: Sharding): void {
  if (sameSharding(asked, actual) && sameShape(shard, shardShapeOf(shape, asked))) return;
  const wanted = `${formatShape(shape)} as ${formatSharding(asked)}`;
  const message = `the plugin was to shard ${wanted}, but has made shards of ${formatShape(shard)} as ${formatSharding(actual)}`;
  throw new ChipmuxError("UNSUPPORTED", message, "Shard a dimension that the number of devices divides.");
}
