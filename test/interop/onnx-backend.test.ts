import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { kindOf } from "../../src/compute/drivers/ort/guard/facts.js";
import { walk } from "../../src/compute/drivers/ort/guard/walk.js";
import { contentOf } from "../../src/compute/files/content.js";
import { readOutline } from "../../src/compute/onnx/outline.js";
import { Accelerator, ChipmuxError, type HostArray, Model, type ModelInput } from "../../src/index.js";
import { type Case, decode, type Encoded, matches, readCases, type Value } from "./onnx-cases.js";
import { DIFFERS, KNOWN_FAILURES } from "./onnx-failures.js";

const device = new Accelerator("cpu:0");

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

const backendCases = readCases("compute", "onnx_cases");

test("the guard on divisions infers no type but the one that each case declares", async () => {
  const wrong: string[] = [];
  let known = 0;
  for (const { name, path } of backendCases) {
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
  const failures: (Case & { cause: string })[] = [];
  for (const each of backendCases) {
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
  expect(backendCases.length - failures.length).toBeGreaterThanOrEqual(1588);
});
