import { ChipmuxError, messageOf } from "../../../common/errors.js";
import type { Shape } from "../../array/shape.js";
import * as g from "../../graph/build.js";
import { fold, knownNumbers, leafOf } from "../../graph/fold.js";
import type { Node } from "../../graph/node.js";
import type { Body, Call, ControlCall, Definition, Lowering, Step, Weight } from "./definition.js";
import { isPlain, mapNodes, type Value } from "./values.js";

// Builds our graph from an ONNX body, for one set of shapes. It pauses wherever a shape depends on a value.

/** Where the leaves of the graph come from. */
export interface Sources {
  weight(weight: Weight): Value;
  randomBits(shape: Shape, seed: number | undefined): Node;
}

interface Scope {
  body: Body;
  /** Only those that are still to be read. */
  values: Map<string, Value | undefined>;
  /** What the operator that runs this body still needs. */
  held: Value[];
  outer?: Scope;
}

/** Thrown through an operator, which knows nothing of pauses. */
class Question {
  readonly node: Node;

  constructor(node: Node) {
    this.node = node;
  }
}

export class Walker {
  readonly #sources: Sources;
  /** How many branches and loops of the device's are being built. */
  #regionDepth = 0;

  constructor(sources: Sources) {
    this.#sources = sources;
  }

  /** An input that is undefined gets the weight of its name, if there is one. */
  *run(body: Body, inputs: readonly (Value | undefined)[], outer?: Scope, held: Value[] = []): Lowering<Value[]> {
    const scope = { body, values: new Map(body.inputs.map((name, index) => [name, inputs[index]])), held, outer };
    for (const step of body.steps) {
      const results = yield* this.#runStep(step, scope);
      for (const [index, name] of step.outputs.entries()) scope.values.set(name, results[index]);
      for (const name of step.expiring) scope.values.delete(name);
    }
    return body.outputs.map((name) => this.#valueOf(name, scope) ?? null);
  }

  #valueOf(name: string, scope: Scope | undefined): Value | undefined {
    if (!scope || !name) return undefined;
    const [value, weight] = [scope.values.get(name), scope.body.weights.get(name)];
    if (value === undefined && weight) return this.#sources.weight(weight);
    return scope.values.has(name) ? value : this.#valueOf(name, scope.outer);
  }

  *#runStep(step: Step, scope: Scope): Lowering<Value[]> {
    const { definition, attributes, outputs } = step;
    const inputs = step.inputs.map((name) => this.#valueOf(name, scope));
    try {
      const results = yield* definition.takes === "bodies"
        ? definition.lower(inputs, attributes, this.#controlCall(scope))
        : this.#runOperator(step, definition, inputs, scope);
      const unmade = outputs.slice(results.length).find(Boolean);
      if (unmade) throw new Error(`it has no output "${unmade}"`);
      return results;
    } catch (error) {
      throw blame(step, error);
    }
  }

  *#runOperator(
    { attributes, version, outputs }: Step,
    definition: Exclude<Definition, { takes: "bodies" }>,
    inputs: (Value | undefined)[],
    scope: Scope,
  ): Lowering<Value[]> {
    if (definition.takes === "arrays" && !inputs.every((input) => input === undefined || isPlain(input)))
      throw new Error("it cannot take a sequence, an optional, or a dtype such as float8 or int4");
    const firstSerial = g.nextSerial();
    // An operator makes its nodes anew at each attempt, so the answers about those are known only by their order.
    const answers: number[][] = [];
    for (;;) {
      const unused = [...answers];
      const numbers = (node: Node) => {
        const elements = knownNumbers(fold(node, firstSerial)) ?? (node.serial >= firstSerial && unused.shift());
        if (elements) return elements;
        throw new Question(node);
      };
      const call: Call = {
        version,
        outputCount: outputs.length,
        numbers,
        number: (node) => onlyOne(numbers(node)),
        randomBits: (shape, seed) => this.#randomBits(shape, seed),
      };
      try {
        const results = definition.lower(inputs, attributes, call);
        return results.map((result) => mapNodes(result, (node) => simplest(node, firstSerial)));
      } catch (error) {
        if (!(error instanceof Question)) throw error;
        const answer = yield* ask(error.node, scope, []);
        if (error.node.serial >= firstSerial) answers.push(answer);
      }
    }
  }

  #controlCall(scope: Scope): ControlCall {
    return {
      run: (body, inputs, live) => this.run(body, inputs, scope, live),
      *ask(node, live = []) {
        return onlyOne(yield* ask(node, scope, live));
      },
      onDevice: (build) => {
        this.#regionDepth++;
        try {
          return build(complete);
        } catch (error) {
          // A mistake in a body counts only if it is run, which the host will find out.
          if (error instanceof ChipmuxError) return undefined;
          throw error;
        } finally {
          this.#regionDepth--;
        }
      },
    };
  }

  /** Within a loop of the device's, every round would draw the same. */
  #randomBits(shape: Shape, seed: number | undefined): Node {
    if (this.#regionDepth > 0) throw needsTheHost();
    return this.#sources.randomBits(shape, seed);
  }
}

function* ask(node: Node, scope: Scope, held: Value[]): Lowering<number[]> {
  const folded = fold(node);
  g.become(node, knownNumbers(folded) ? folded : leafOf(yield { node, live: [...held, ...liveIn(scope)] }));
  return knownNumbers(node) as number[];
}

function liveIn({ values, held, outer }: Scope): Value[] {
  return [...held, ...Array.from(values.values(), (value) => value ?? null), ...(outer ? liveIn(outer) : [])];
}

function complete<T>(lowering: Lowering<T>): T {
  const next = lowering.next();
  if (next.done) return next.value;
  throw needsTheHost();
}

/** `onDevice` catches it. */
function needsTheHost(): ChipmuxError {
  return new ChipmuxError("UNSUPPORTED", "a region of the device's cannot wait for the host", "Unroll it.");
}

function simplest(node: Node, firstSerial: number): Node {
  return g.sizeOf(node) === 0 ? g.filled(0, node.dtype, node.shape) : fold(node, firstSerial);
}

function onlyOne(elements: number[]): number {
  if (elements.length === 1) return elements[0] as number;
  throw new Error(`expected an input of one element, but got ${elements.length}`);
}

/** An operator's own advice is for those who call it on tensors. */
function blame({ label }: Step, cause: unknown): ChipmuxError {
  const code = cause instanceof ChipmuxError ? cause.code : "BAD_MODEL";
  const fix =
    code === "BAD_MODEL" || code === "UNSUPPORTED"
      ? "Export the model again, or launch it on cpu:0."
      : "Check the inputs: their shapes must fit each other, and their values the model.";
  // Definitions assume that the inputs which the standard requires are there.
  const message =
    cause instanceof TypeError ? "an input or an attribute is missing, or of the wrong kind" : messageOf(cause);
  return new ChipmuxError(code, `${label}: ${message}`, fix, { cause });
}
