import { groupBy } from "../../../common/collections.js";
import type { Spec } from "../../array/shape.js";
import { inBothForms, running, type Steps } from "../../async/steps.js";
import type { Executable, Value } from "../../driver.js";
import type { Succession } from "../../graph/state.js";
import { type OnnxGraph, type OnnxNode, resultsOf } from "../../onnx/encode.js";
import { type BufferPool, isUnshared, type OrtBuffer, retained } from "./buffers.js";
import type { OrtExecutable } from "./executable.js";
import { readsOf } from "./schedule.js";

// `ScatterElements` and `Reshape` copy nothing if their result lies where their operand does. The runtime never arranges
// that for an input, so each such result is made an output of the model, and is given the input's memory.

/** An output that is an input with some elements changed. */
export interface Patch extends Succession {
  /** The values in between that `ScatterElements` makes. */
  steps: string[];
}

/** The operators whose result the runtime may put in the memory of their first operand. */
const ALIASING = ["Reshape", "Identity", "BitCast"];

/** The successions that are safe to compute in place, whatever the order in which the runtime takes the nodes. */
export function findPatches(model: OnnxGraph, successions: readonly Succession[]): Patch[] {
  if (successions.length === 0) return [];
  const wiring = new Wiring(model);
  return successions.flatMap(({ input, output }) => {
    const last = model.outputs[output]?.name as string;
    const scatters = wiring.scattersBetween(model.inputs[input]?.name as string, last);
    const steps = scatters.map(resultOf).filter((name) => name !== last);
    // A step lies in the input's memory, so it cannot also be one of the model's own outputs.
    const isReturned = steps.some((name) => wiring.isOutput(name));
    const isSafe = scatters.length > 0 && !isReturned && scatters.every((scatter) => wiring.isLastReader(scatter));
    return isSafe ? { input, output, steps } : [];
  });
}

class Wiring {
  readonly #makers: Map<string, OnnxNode>;
  readonly #readers: Map<string, { node: OnnxNode; position: number }[]>;
  readonly #outputs: Set<string>;

  constructor({ nodes, outputs }: OnnxGraph) {
    this.#makers = new Map(nodes.flatMap((node) => resultsOf(node).map((name) => [name, node])));
    const reads = nodes.flatMap((node) => readsOf(node).map((name, position) => ({ name, node, position })));
    this.#readers = groupBy(reads, ({ name }) => name);
    this.#outputs = new Set(outputs.map(({ name }) => name));
  }

  isOutput(name: string): boolean {
    return this.#outputs.has(name);
  }

  /** Empty if any node but a scatter or a reshape lies between the two. */
  scattersBetween(first: string, last: string): OnnxNode[] {
    const scatters: OnnxNode[] = [];
    for (let name = last; name !== first; ) {
      const maker = this.#makers.get(name);
      if (maker?.op === "ScatterElements") scatters.push(maker);
      else if (maker?.op !== "Reshape") return [];
      name = maker.inputs[0] as string;
    }
    return scatters;
  }

  /** Whether everything else that reads the memory of its first operand is sure to have finished before it starts. */
  isLastReader(scatter: OnnxNode): boolean {
    const aliases = new Set([this.#originOf(scatter.inputs[0] as string)]);
    const others = new Set<OnnxNode>();
    for (const name of aliases) {
      if (this.isOutput(name)) return false;
      for (const { node, position } of this.#readers.get(name) ?? []) {
        if (position === 0 && ALIASING.includes(node.op)) aliases.add(resultOf(node));
        else if (position > 0 || node !== scatter) others.add(node);
      }
    }
    return this.#allPrecede(others, scatter);
  }

  #originOf(name: string): string {
    const maker = this.#makers.get(name);
    return maker?.op === "Reshape" ? this.#originOf(maker.inputs[0] as string) : name;
  }

  #allPrecede(nodes: ReadonlySet<OnnxNode>, later: OnnxNode): boolean {
    const makersFor = (node: OnnxNode) => readsOf(node).flatMap((name) => this.#makers.get(name) ?? []);
    const earlier = new Set(makersFor(later));
    let missing = nodes.size;
    for (const node of earlier) {
      if (nodes.has(node)) missing--;
      if (missing === 0) break;
      for (const maker of makersFor(node)) earlier.add(maker);
    }
    return missing === 0;
  }
}

function resultOf(node: OnnxNode): string {
  return resultsOf(node)[0] as string;
}

/** Has a session write its patches in place. Its last outputs are the steps of those patches, and are not given out. */
export function patching(
  executable: OrtExecutable,
  pool: BufferPool,
  patches: readonly Patch[],
  outputSpecs: readonly Spec[],
): Executable<OrtBuffer> {
  const firstStep = outputSpecs.length - patches.flatMap(({ steps }) => steps).length;
  function* runInPlace(given: readonly Value<OrtBuffer>[]): Steps<Value<OrtBuffer>[]> {
    const inputs = [...given];
    const into = new Map<number, OrtBuffer>();
    try {
      let position = firstStep;
      for (const { input, output, steps } of patches) {
        const old = given[input] as OrtBuffer;
        const target = isUnshared(old) ? retained(old) : pool.copyOf(old);
        inputs[input] = target;
        into.set(output, target);
        for (const _ of steps) into.set(position, pool.window(target, 0, outputSpecs[position++] as Spec));
      }
      const outputs = yield* running(executable, inputs, { into });
      for (const window of outputs.splice(firstStep)) pool.free(window as OrtBuffer);
      return outputs;
    } finally {
      for (const buffer of into.values()) pool.free(buffer);
    }
  }
  return { ...inBothForms(runInPlace), free: () => executable.free() };
}
