import { execFileSync } from "node:child_process";
import * as fs from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, describe, expect, test } from "vitest";
import { isFloat } from "../../src/compute/array/dtype.js";
import { loadSafetensors, readSafetensorsMetadata } from "../../src/compute/safetensors/load.js";
import { saveSafetensors } from "../../src/compute/safetensors/save.js";
import { Accelerator, scope, type Tensor } from "../../src/index.js";
import { expectError } from "../support/errors.js";
import { offline, PROGRAM_CACHE, peer, probe, xlaCpu } from "./peers.js";

const cpu = new Accelerator("cpu:0");
const xla = new Accelerator("pjrt:0", { plugin: xlaCpu(), env: { CHIPMUX_CACHE_DIR: PROGRAM_CACHE } });
const folder = fs.mkdtempSync(join(tmpdir(), "safetensors-"));
const pathOf = (name: string) => join(folder, `${name}.safetensors`);
afterAll(() => fs.rmSync(folder, { recursive: true }));

function python(...args: string[]) {
  const [command, ...rest] = offline(peer("torch"), probe("safetensors_files"), ...args);
  return JSON.parse(execFileSync(command, rest, { encoding: "utf8" }));
}

/** As the probe describes them. */
function described(weights: Record<string, Tensor>): Record<string, unknown> {
  const elementsOf = (tensor: Tensor) =>
    isFloat(tensor.dtype) ? [...tensor.to("float64").dataSync()] : [...tensor.to("int64").dataSync()].map(String);
  return Object.fromEntries(
    Object.entries(weights).map(([name, tensor]) => [name, [tensor.dtype, tensor.shape, elementsOf(tensor)]]),
  );
}

const written = python("write", folder);

describe.each([cpu, xla])("on $id", (device) => {
  test("Python's file and Hugging Face's shards load with Python's values", async () => {
    expect(fs.readdirSync(join(folder, "shards")).length).toBeGreaterThan(3);
    for (const path of [pathOf("whole"), join(folder, "shards")]) {
      expect(described(await loadSafetensors(path, device))).toEqual(written);
    }
    const { bfloat16, int8 } = await loadSafetensors(pathOf("whole"), device, { dtype: "float32" });
    expect(described({ bfloat16, int8 } as Record<string, Tensor>)).toEqual({
      bfloat16: written.bfloat16.with(0, "float32"),
      int8: written.int8,
    });
  });

  test("what is loaded and saved again is Python's file, byte for byte", async () => {
    const metadata = await readSafetensorsMetadata(pathOf("whole"));
    await saveSafetensors(pathOf("whole again"), await loadSafetensors(pathOf("whole"), device), { metadata });
    await saveSafetensors(pathOf("halves again"), await loadSafetensors(pathOf("halves"), device));
    for (const name of ["whole", "halves"]) {
      expect(fs.readFileSync(pathOf(`${name} again`), "hex")).toBe(fs.readFileSync(pathOf(name), "hex"));
    }
  });
});

test("Python reads views of every dtype as they were when the save was called", async () => {
  const expected = [];
  for (const { id } of [cpu, xla]) {
    const weights = await loadSafetensors(pathOf("whole"), id);
    const [turned, whole] = [weights.bfloat16, weights.float32] as [Tensor, Tensor];
    const views = { ...weights, turned: turned.t(), row: whole.select(0, 2), column: whole.select(1, 2) };
    expected.push(described(views));
    const saved = saveSafetensors(pathOf(id), views);
    whole.select(0, 2).fill_(-1);
    for (const tensor of Object.values(weights)) tensor.zero_().dispose();
    await saved;
  }
  expect(python("read", pathOf(cpu.id), pathOf(xla.id))).toEqual(expected);
});

test("what else PyTorch writes is named", async () => {
  await expectError(() => loadSafetensors(pathOf("float8"), cpu), "UNSUPPORTED", /F8_E4M3/);
  for (const name of ["zipped.bin", "pickled.bin"]) {
    await expectError(() => loadSafetensors(join(folder, name), cpu), "BAD_FILE", /torch\.save/);
  }
});

test("a tensor of over 2 GiB, and one that lies beyond it, are loaded", async () => {
  const bytes = 2 ** 31 + 8;
  const header = JSON.stringify({
    large: { dtype: "F32", shape: [bytes / 4], data_offsets: [0, bytes] },
    small: { dtype: "F32", shape: [], data_offsets: [bytes, bytes + 4] },
  });
  const file = fs.openSync(pathOf("sparse"), "w");
  fs.writeSync(file, BigUint64Array.of(BigInt(header.length)));
  fs.writeSync(file, header);
  fs.writeSync(file, Float32Array.of(1, 2, 3, 4), 0, 16, 8 + header.length + bytes - 12);
  fs.closeSync(file);

  await scope(async () => {
    const { large, small } = await loadSafetensors(pathOf("sparse"), cpu);
    expect([large?.slice(0, -4).tolist(), small?.item()]).toEqual([[0, 1, 2, 3], 4]);
  });
});
