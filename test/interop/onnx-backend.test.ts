import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { arrayTypeOf } from "../../src/compute/array/dtype.js";
import { kindOf } from "../../src/compute/drivers/ort/guard/facts.js";
import { walk } from "../../src/compute/drivers/ort/guard/walk.js";
import { contentOf } from "../../src/compute/onnx/content.js";
import { readOutline } from "../../src/compute/onnx/outline.js";
import { ELEMENT_TYPES } from "../../src/compute/onnx/schema.js";
import { Accelerator, ChipmuxError, type DType, type HostArray, Model, type ModelInput } from "../../src/index.js";
import { DIFFERS, KNOWN_FAILURES } from "./onnx-failures.js";
import { offline, peer, probe } from "./peers.js";

type Encoded = null | Encoded[] | { shape: number[]; strings?: string[]; type?: number; bytes?: string };
type Value = null | Value[] | HostArray | HostArray<string[]>;

interface Case {
  name: string;
  path: string;
  inputs: Record<string, Encoded>;
  outputs: Encoded[];
  python: "passes" | "differs" | "does not load" | "does not run";
}

const device = new Accelerator("cpu:0");

function decode(value: Encoded): Value {
  if (value === null || Array.isArray(value)) return value?.map(decode) ?? null;
  const { shape, strings, type, bytes = "" } = value;
  if (strings) return { dtype: "string", shape, data: strings };
  const dtype = Object.keys(ELEMENT_TYPES).find((name) => ELEMENT_TYPES[name as DType] === type) as DType;
  return { dtype, shape, data: new (arrayTypeOf(dtype))(new Uint8Array(Buffer.from(bytes, "base64")).buffer) };
}

function numbersOf(array: HostArray): number[] {
  using tensor = device.tensor(array, { dtype: "float64" });
  return Array.from(tensor.dataSync() as Float64Array);
}

function matches(actual: Value, expected: Value): boolean {
  if (actual === null || expected === null) return actual === expected;
  if (Array.isArray(actual) || Array.isArray(expected)) {
    const [ours, theirs] = [[actual].flat(), [expected].flat()];
    return ours.length === theirs.length && ours.every((item, index) => matches(item, theirs[index] as Value));
  }
  if (actual.dtype !== expected.dtype || actual.shape.join() !== expected.shape.join()) return false;
  if (expected.dtype === "float8_e5m2") {
    const withOneNaN = ({ data }: typeof expected) =>
      Array.from(data as Uint8Array, (bits) => ((bits & 0x7f) > 0x7c ? "NaN" : bits));
    return withOneNaN(actual).join() === withOneNaN(expected).join();
  }
  if (!/^b?float(16|32|64)$/.test(expected.dtype)) return actual.data.join() === expected.data.join();
  const [ours, theirs] = [actual, expected].map((array) => numbersOf(array as HostArray)) as [number[], number[]];
  // ONNX's own runner allows bfloat16 two units in the last place.
  const relative = expected.dtype === "bfloat16" ? 2 ** -6 : 1e-3;
  const isClose = (wanted: number, got: number) => Math.abs(got - wanted) <= 1e-5 + relative * Math.abs(wanted);
  return theirs.every((wanted, index) => Object.is(wanted, ours[index]) || isClose(wanted, ours[index] as number));
}

/** The same run once more in pinned memory, where every argument is a plain array. */
function pinnedAgrees(model: Model, inputs: Value[], outputs: Value[]): boolean {
  if (
    [...model.inputs, ...model.outputs].some(
      ({ dtype, container, optional }) => dtype === "string" || container || optional,
    )
  )
    return true;
  const pinned = ([...inputs, ...outputs] as HostArray[]).map(({ shape, dtype }) =>
    device.allocatePinnedMemory(shape, dtype),
  );
  const results = pinned.slice(inputs.length);
  for (const [index, input] of inputs.entries()) pinned[index]?.data.set((input as HostArray).data as never);
  model.inferPinnedMemorySync(pinned.slice(0, inputs.length), results);
  const agrees = matches(results, outputs);
  for (const memory of pinned) memory.dispose();
  return agrees;
}

/** Undefined if it passes. */
async function causeOfFailure({ path, inputs, outputs }: Case): Promise<string | undefined> {
  try {
    using model = await Model.load(path);
    await model.launch(device);
    const given = model.inputs.map(({ name }) => decode(inputs[name] as Encoded));
    const actual = (await model.infer(given as ModelInput[])) as Value[];
    if (!matches(actual, outputs.map(decode))) return "its result differs from ONNX's reference";
    return pinnedAgrees(model, given, actual) ? undefined : "chipmux gives another result in pinned memory";
  } catch (error) {
    if (!(error instanceof ChipmuxError)) throw error;
    return error.message;
  }
}

let cached: Case[] | undefined;

function backendCases(): Case[] {
  if (cached) return cached;
  const [file, ...args] = offline(peer("compute"), probe("onnx_cases"));
  const lines = execFileSync(file, args, {
    env: { ...process.env, ORT_DISABLE_TELEMETRY: "1" },
    encoding: "utf8",
    maxBuffer: 2 ** 29,
  });
  cached = lines
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line));
  return cached;
}

test("the guard on divisions infers no type but the one that each case declares", async () => {
  const wrong: string[] = [];
  let known = 0;
  for (const { name, path } of backendCases()) {
    const { graph = {}, ...rest } = await readOutline(contentOf(readFileSync(path)));
    const declared = new Map(graph.outputs?.map(({ name, type }) => [name, kindOf(type?.tensor?.elementType)]));
    await walk({ ...rest, graph: { ...graph, outputs: [], values: [] } }, (node, _, outputs) => {
      for (const [index, { kind }] of outputs.entries()) {
        const expected = declared.get(node.outputs?.[index]);
        if (kind && kind === expected) known++;
        else if (kind && expected) wrong.push(`${name}: ${node.op} gives ${expected}, not ${kind}`);
      }
    });
  }
  expect(wrong).toEqual([]);
  expect(known).toBeGreaterThan(1900);
});

test("ONNX's backend node cases pass, unless they fail in ONNX Runtime itself", async () => {
  const cases = backendCases();
  const failures: (Case & { cause: string })[] = [];
  for (const each of cases) {
    const cause = await causeOfFailure(each);
    if (cause) failures.push({ ...each, cause });
  }

  const isListed = ({ name, cause }: (typeof failures)[number]) =>
    KNOWN_FAILURES.some(({ cases, symptom }) => cases.split(/\s+/).includes(name) && symptom.test(cause));
  expect(failures.filter((failure) => !isListed(failure)).map(({ name, cause }) => `${name}: ${cause}`)).toEqual([]);
  // None of them is our doing: each fails in Python's onnxruntime too, and in the same way.
  const isShared = ({ cause, python }: (typeof failures)[number]) =>
    DIFFERS.test(cause) ? python === "differs" : python.startsWith("does not");
  expect(failures.filter((failure) => !isShared(failure)).map(({ name }) => name)).toEqual([]);
  expect(cases.length - failures.length).toBeGreaterThanOrEqual(1588);
});
