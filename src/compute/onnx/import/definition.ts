import * as v from "valibot";
import type { DType } from "../../array/dtype.js";
import type { Shape } from "../../array/shape.js";
import type { HostArray, ValueInfo } from "../../array/values.js";
import type { Node } from "../../graph/node.js";
import { dtypeOf } from "../schema.js";
import type { Value } from "./values.js";

// What an ONNX model is once it has been read, and how an operator of ONNX's is defined in our primitives.

/** A small one is part of the graph. Any other lies on the device, as the model's weight of that index. */
export type Weight = { dtype: DType; shape: Shape } & ({ data: HostArray["data"] } | { index: number });

/** A graph, a subgraph or one call of a function. */
export interface Body {
  inputs: string[];
  weights: Map<string, Weight>;
  /** Each after those that it reads. */
  steps: Step[];
  outputs: string[];
  /** As far as they are declared. */
  inputTypes: (ValueInfo | undefined)[];
  outputTypes: (ValueInfo | undefined)[];
  /** What it reads of the graphs around it. */
  captured: string[];
}

export interface Step {
  /** For errors. */
  label: string;
  definition: Definition;
  /** Of the operator's opset. */
  version: number;
  attributes: unknown;
  /** An empty name leaves one out. */
  inputs: string[];
  outputs: string[];
  /** The names that nothing reads after it. */
  expiring: string[];
}

/** Building stops here until the device has computed `node`. */
export interface Pause {
  node: Node;
  /** What will be read afterwards, and is best computed along with it. */
  live: Value[];
}

export type Lowering<Result> = Generator<Pause, Result, HostArray>;

export interface Call {
  version: number;
  outputCount: number;
  /** The elements of a node that decides a shape. If only the device can tell, the operator is called anew once it has. */
  numbers(node: Node): number[];
  number(node: Node): number;
  /** A new uint32 for each element. */
  randomBits(shape: Shape, seed: number | undefined): Node;
}

/** For an operator with bodies, which must not be called anew. */
export interface ControlCall {
  run(body: Body, inputs: readonly (Value | undefined)[], live?: Value[]): Lowering<Value[]>;
  /** Like `Call.number`. */
  ask(node: Node, live?: Value[]): Lowering<number>;
  /** Builds what is to be a branch or a loop on the device. Undefined if that cannot be done without the host. */
  onDevice<Result>(build: (complete: <T>(lowering: Lowering<T>) => T) => Result | undefined): Result | undefined;
}

export interface Limits {
  /** The first opset in which it has the meaning that is defined here. */
  since?: number;
  /** Any input or output beyond this many is for something that is not defined here. */
  inputs?: number;
  outputs?: number;
}

export type Definition = Limits & { attributes: v.GenericSchema } & (
    | { takes: "arrays" | "values"; lower(inputs: (Value | undefined)[], attributes: unknown, call: Call): Value[] }
    | {
        takes: "bodies";
        lower(inputs: (Value | undefined)[], attributes: unknown, call: ControlCall): Lowering<Value[]>;
      }
  );

export type Definitions = Record<string, Definition>;

export type Attributes<Entries extends v.ObjectEntries> = v.InferOutput<v.StrictObjectSchema<Entries, undefined>>;
type Arrays = [Node, Node, Node, Node, Node, ...Node[]];

/** An operator on arrays that a device computes on. A model that gives it an attribute that is not listed is refused. */
export function define<Entries extends v.ObjectEntries, Inputs = Arrays>(
  attributes: Entries,
  lower: (inputs: Inputs, attributes: Attributes<Entries>, call: Call) => Node | Node[],
  limits?: Limits,
): Definition {
  const listed = (...args: Parameters<typeof lower>) => [lower(...args)].flat();
  return { ...defineOnValues(attributes, listed, limits), takes: "arrays" } as Definition;
}

/** One that also takes or gives narrow arrays, sequences or optionals. */
export function defineOnValues<Entries extends v.ObjectEntries, Inputs>(
  attributes: Entries,
  lower: (inputs: Inputs, attributes: Attributes<Entries>, call: Call) => Value[],
  limits?: Limits,
): Definition {
  return { ...limits, attributes: v.strictObject(attributes), takes: "values", lower } as Definition;
}

export function defineControl<Entries extends v.ObjectEntries, Inputs>(
  attributes: Entries,
  lower: (inputs: Inputs, attributes: Attributes<Entries>, call: ControlCall) => Lowering<Value[]>,
  limits?: Limits,
): Definition {
  return { ...limits, attributes: v.strictObject(attributes), takes: "bodies", lower } as Definition;
}

// The kinds of attribute.

export const NUMBER = v.custom<number>((value) => typeof value === "number");
export const NUMBERS = v.array(NUMBER);
export const DTYPE = v.pipe(
  NUMBER,
  v.check((type) => (dtypeOf(type) ?? "string") !== "string"),
  v.transform((type) => dtypeOf(type) as DType),
);
/** An array, of which only a small one has its elements at hand. */
export const ARRAY = v.custom<HostArray>((value) => Object.hasOwn(Object(value), "data"));
export const BODY = v.custom<Body>((value) => Object.hasOwn(Object(value), "steps"));
export const MAYBE_NUMBER = v.optional(NUMBER);
export const MAYBE_NUMBERS = v.optional(NUMBERS);
/** 0 stands for none. */
export const MAYBE_DTYPE = v.optional(
  v.union([
    v.pipe(
      v.literal(0),
      v.transform(() => undefined),
    ),
    DTYPE,
  ]),
);
/** It changes nothing in the result. */
export const IGNORED = v.optional(v.unknown());

export function number(byDefault: number) {
  return v.optional(NUMBER, byDefault);
}

/** The first is the default. */
export function oneOf<const Choices extends [string | number, ...(string | number)[]]>(...choices: Choices) {
  return v.optional(v.picklist(choices), choices[0]) as v.GenericSchema<unknown, Choices[number]>;
}
