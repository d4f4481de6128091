import * as v from "valibot";
import { ChipmuxError } from "../../../common/errors.js";
import { describe } from "../../array/describe.js";
import type { ModelMetadata, ValueInfo } from "../../array/values.js";
import type { ModelSource } from "../../driver.js";
import { bytesAt, type Content } from "../../files/content.js";
import { isStandard, metadataOf, readOutline } from "../outline.js";
import * as onnx from "../schema.js";
import { BODY, type Body, type Definition, type Weight } from "./definition.js";
import { CALL } from "./operators/control.js";
import { DEFINITIONS, NEWEST_OPSET } from "./operators/index.js";
import { inRunningOrder, type Unordered } from "./order.js";
import { infoOf } from "./signature.js";
import { type LargeWeight, Weights } from "./weights.js";

// Reads an ONNX model, and checks that we have a definition for all that is in it.

/** Of functions that call functions. With these limits, a model of a few bytes cannot keep us busy for ever. */
const MOST_DEPTH = 100;
const MOST_NODES = 1_000_000;

export interface Network {
  /** Its inputs are `inputs` and then `overridableInputs`. */
  body: Body;
  inputs: ValueInfo[];
  overridableInputs: ValueInfo[];
  outputs: ValueInfo[];
  metadata: ModelMetadata;
  weights: LargeWeight[];
  externalBytes: number;
}

/** What a node's surroundings decide. */
interface Setting {
  opsets: onnx.Opset[];
  /** Within a function: the attributes of its call. */
  passed: Map<string | undefined, onnx.Attribute>;
  depth: number;
}

/** Throws `UNSUPPORTED` with everything that is missing, and a plain error for a damaged model. */
export async function readNetwork(content: Content, source: ModelSource): Promise<Network> {
  const model = await readOutline(content);
  const { graph = {}, opsets = [], irVersion = 0 } = model;
  const reader = new Reader(
    content,
    new Weights(content, "path" in source ? source.path : undefined),
    model.functions ?? [],
  );
  const body = await reader.readBody(graph, { opsets, passed: new Map(), depth: 0 });

  const hasDefault = ({ name = "" }: onnx.Declaration) => body.weights.has(name);
  const inputs = reader.infosOf(graph.inputs?.filter((each) => !hasDefault(each)));
  const overridable = irVersion < onnx.FIRST_IR_WITH_DEFAULTS ? [] : (graph.inputs ?? []).filter(hasDefault);
  const overridableInputs = overridable.flatMap((each) => infoOf(each) ?? []);
  const outputs = reader.infosOf([...new Map(graph.outputs?.map((each) => [each.name, each])).values()]);
  if (reader.missing.size > 0) {
    const message = `this device has no support for ${[...reader.missing].sort().join(", ")}`;
    throw new ChipmuxError("UNSUPPORTED", message, "Export it without those, or try it on cpu:0.");
  }
  if (body.captured.length > 0) throw new Error(`nothing in it gives the value "${body.captured[0]}"`);
  const namesOf = (infos: ValueInfo[]) => infos.map(({ name }) => name);
  return {
    body: { ...body, inputs: namesOf([...inputs, ...overridableInputs]), outputs: namesOf(outputs) },
    inputs,
    overridableInputs,
    outputs,
    metadata: metadataOf(model),
    weights: reader.weights.large,
    externalBytes: reader.weights.externalBytes,
  };
}

class Reader {
  /** What we have no definition for, as the user is to read it. */
  readonly missing = new Set<string>();
  readonly weights: Weights;
  readonly #content: Content;
  readonly #functions: Map<string, onnx.LocalFunction>;
  #nodeCount = 0;

  constructor(content: Content, weights: Weights, functions: onnx.LocalFunction[]) {
    this.#content = content;
    this.weights = weights;
    this.#functions = new Map(functions.map((each) => [keyOf({ ...each, op: each.name }), each]));
  }

  infosOf(declarations: onnx.Declaration[] = []): ValueInfo[] {
    for (const each of declarations) if (!infoOf(each)) this.missing.add(`the type of ${describe(each.name)}`);
    return declarations.flatMap((each) => infoOf(each) ?? []);
  }

  async readBody(graph: onnx.Graph, setting: Setting): Promise<Body> {
    const weights = new Map<string, Weight>();
    const keep = (name = "", weight: Weight | undefined) => weight && weights.set(name, weight);
    const steps: Unordered[] = [];
    for (const stored of graph.weights ?? []) keep(stored.name, await this.#readWeight(stored));
    for (const node of graph.nodes ?? []) {
      if (++this.#nodeCount > MOST_NODES) throw new Error(`it has more than ${MOST_NODES} nodes`);
      const attributes = (node.attributes ?? []).flatMap((each) => resolve(each, setting));
      if (node.op === "Constant" && isStandard(node)) keep(node.outputs?.[0], await this.#readConstant(attributes[0]));
      else steps.push(...(await this.#readStep({ ...node, attributes }, setting)));
    }
    const namesOf = (declarations: onnx.Declaration[] = []) => declarations.map(({ name = "" }) => name);
    const [inputs, outputs] = [namesOf(graph.inputs), namesOf(graph.outputs)];
    const [inputTypes, outputTypes] = [(graph.inputs ?? []).map(infoOf), (graph.outputs ?? []).map(infoOf)];
    return {
      inputs,
      weights,
      outputs,
      inputTypes,
      outputTypes,
      ...inRunningOrder(steps, [...inputs, ...weights.keys()], outputs),
    };
  }

  async #readWeight(stored: onnx.Weight): Promise<Weight | undefined> {
    const dtype = onnx.dtypeOf(stored.elementType);
    if (dtype && dtype !== "string") return this.weights.add(stored, dtype);
    this.missing.add(dtype ? "strings" : `element type ${stored.elementType}`);
    return undefined;
  }

  async #readConstant(attribute: onnx.Attribute | undefined): Promise<Weight | undefined> {
    if (!attribute) throw new Error("one of its constants has no value");
    const { name = "", tensor, real = 0, reals = [] } = attribute;
    if (name === "value" && tensor) return this.#readWeight(tensor);
    if (name === "value_float") return { dtype: "float32", shape: [], data: Float32Array.of(real) };
    if (name === "value_floats") return { dtype: "float32", shape: [reals.length], data: Float32Array.from(reals) };
    const data = await this.weights.integersOf(attribute);
    if (name === "value_int") return { dtype: "int64", shape: [], data: BigInt64Array.of(data[0] ?? 0n) };
    if (name === "value_ints") return { dtype: "int64", shape: [data.length], data };
    this.missing.add(`Constant with ${name}`);
    return undefined;
  }

  /** Gives nothing for a node that is `missing`. */
  async #readStep(node: onnx.Node, setting: Setting): Promise<Unordered[]> {
    const { op = "", inputs = [], outputs = [] } = node;
    const title = isStandard(node) ? op : `${node.domain}.${op}`;
    const isOwnDomain = (opset: onnx.Opset) => (isStandard(node) ? isStandard(opset) : opset.domain === node.domain);
    const version = setting.opsets.findLast(isOwnDomain)?.version ?? 1;
    const builtIn = DEFINITIONS.get(title);
    const called = builtIn ? undefined : this.#functions.get(keyOf(node));
    const given = called
      ? { body: await this.#readCall(called, node, setting) }
      : await this.#readAttributes(node, setting);
    const definition = called ? CALL : builtIn;
    const parsed = definition && v.safeParse(definition.attributes, given);
    const gaps = definition
      ? [...limitsPassed(definition, node, version), ...(parsed?.issues ?? []).map(describeIssue)]
      : [""];
    for (const gap of gaps) this.missing.add(`${title} ${gap}`.trim());
    if (isStandard(node) && version > NEWEST_OPSET) this.missing.add(`opset ${version}`);
    if (!definition || gaps.length > 0) return [];

    const bodies = Object.values(given).filter((value) => v.is(BODY, value));
    const reads = [...inputs.filter(Boolean), ...bodies.flatMap(({ captured }) => captured)];
    const label = `the ${title} node ${describe(node.name || outputs[0])}`;
    return [{ label, definition, version, attributes: parsed?.output, inputs, outputs, reads }];
  }

  async #readCall(called: onnx.LocalFunction, call: onnx.Node, { opsets, depth }: Setting): Promise<Body> {
    if (depth === MOST_DEPTH) throw new Error(`its function ${called.name} calls itself, or is nested too deeply`);
    const passed = new Map([...(called.defaults ?? []), ...(call.attributes ?? [])].map((each) => [each.name, each]));
    const declare = (names: string[] = []) => names.map((name) => ({ name }));
    const graph = { nodes: called.nodes, inputs: declare(called.inputs), outputs: declare(called.outputs) };
    const body = await this.readBody(graph, {
      opsets: [...opsets, ...(called.opsets ?? [])],
      passed,
      depth: depth + 1,
    });
    if (body.captured.length === 0 || this.missing.size > 0) return body;
    throw new Error(`nothing in its function ${called.name} gives the value "${body.captured[0]}"`);
  }

  async #readAttributes({ attributes = [] }: onnx.Node, setting: Setting): Promise<Record<string, unknown>> {
    const entries: [string, unknown][] = [];
    for (const attribute of attributes) entries.push([attribute.name ?? "", await this.#readValue(attribute, setting)]);
    return Object.fromEntries(entries);
  }

  /** A writer may leave out a value that is 0 or empty. Null is one of a kind that no operator here takes. */
  async #readValue(attribute: onnx.Attribute, setting: Setting): Promise<unknown> {
    const { type, graph, tensor, text, integer, real, integers, reals, texts } = attribute;
    if (graph) return this.readBody(graph, setting);
    if (tensor) return this.#readWeight(tensor);
    if (text) return (await bytesAt(this.#content, text)).toString();
    const types = onnx.ATTRIBUTE_TYPES;
    const empty = {
      [types.real]: 0,
      [types.integer]: 0,
      [types.text]: "",
      [types.reals]: [],
      [types.integers]: [],
      [types.texts]: [],
    };
    return integers ?? reals ?? texts ?? (type === types.real ? real : (integer ?? real)) ?? empty[type ?? 0] ?? null;
  }
}

function keyOf({ domain, op, overload }: Pick<onnx.Node, "domain" | "op" | "overload">): string {
  return JSON.stringify([domain || "", op, overload || ""]);
}

/** Nothing, if it refers to an attribute that the function's call has left out. */
function resolve(attribute: onnx.Attribute, { passed }: Setting): onnx.Attribute[] {
  const value = attribute.reference ? passed.get(attribute.reference) : attribute;
  return value ? [{ ...value, name: attribute.name }] : [];
}

function limitsPassed({ since = 1, inputs, outputs }: Definition, node: onnx.Node, version: number): string[] {
  const beyond = (names: string[] = [], most = names.length) => names.slice(most).some(Boolean);
  return [
    version < since && `before opset ${since}`,
    beyond(node.inputs, inputs) && `with more than ${inputs} inputs`,
    beyond(node.outputs, outputs) && `with more than ${outputs} outputs`,
  ].filter((gap) => gap !== false);
}

function describeIssue({ path }: v.BaseIssue<unknown>): string {
  const [{ key, value }] = path as [v.IssuePathItem];
  return value === undefined ? `without ${key}` : `with ${key} = ${describe(value)}`;
}
