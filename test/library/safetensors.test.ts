import * as fs from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import fc from "fast-check";
import { afterAll, afterEach, describe, expect, test, vi } from "vitest";
import { sum } from "../../src/common/collections.js";
import { TENSOR_DTYPES } from "../../src/compute/array/dtype.js";
import { Context } from "../../src/compute/device/context.js";
import type { Tensors } from "../../src/compute/driver.js";
import { contentOf } from "../../src/compute/files/content.js";
import { readHeader } from "../../src/compute/safetensors/header.js";
import { loadSafetensors, readSafetensorsMetadata } from "../../src/compute/safetensors/load.js";
import { saveSafetensors } from "../../src/compute/safetensors/save.js";
import { Accelerator, ChipmuxError, jit, Model, scope, type Tensor } from "../../src/index.js";
import { expectError } from "../support/errors.js";

const device = new Accelerator("cpu:0");
const driver = Context.of(device).device.tensors as Required<Tensors>;
const root = fs.mkdtempSync(join(tmpdir(), "safetensors-"));
afterAll(() => fs.rmSync(root, { recursive: true }));
afterEach(() => vi.restoreAllMocks());

function folderWith(files: Record<string, string | Uint8Array> = {}): string {
  const folder = fs.mkdtempSync(join(root, "case-"));
  for (const [name, contents] of Object.entries(files)) fs.writeFileSync(join(folder, name), contents);
  return folder;
}

const newPath = () => join(folderWith(), "w.safetensors");
const fileWith = (contents: string | Uint8Array) => join(folderWith({ "w.safetensors": contents }), "w.safetensors");
const entry = (start: number, end: number, dtype = "U8", shape: unknown = [end - start]) => ({
  dtype,
  shape,
  data_offsets: [start, end],
});

function encode(header: object | string, data: number[] = [], claimedLength?: bigint): Buffer {
  const json = Buffer.from(typeof header === "string" ? header : JSON.stringify(header));
  const length = Buffer.alloc(8);
  length.writeBigUInt64LE(claimedLength ?? BigInt(json.length));
  return Buffer.concat([length, json, Buffer.from(data)]);
}

const contents = (weights: Record<string, Tensor>) =>
  new Map(Object.entries(weights).map(([name, each]) => [name, [each.dtype, each.shape, [...each.dataSync()]]]));
const valuesIn = async (path: string) => JSON.parse(JSON.stringify(await loadSafetensors(path, device)));

describe("a round trip", () => {
  test("keeps every dtype, view and name, and the metadata", async () => {
    const grid = device.arange(6).view(2, 3);
    const weights = {
      ...Object.fromEntries(TENSOR_DTYPES.map((dtype) => [dtype, grid.to(dtype)])),
      ["__proto__"]: grid.t(),
      constructor: grid.select(0, 1),
      'é"\\:{\n😀': grid.select(1, 1).expand(2, 2),
      "": device.empty([0, 3]),
      7: device.tensor(-0),
    };
    const metadata = { step: "12", ["__proto__"]: "{" };
    const url = pathToFileURL(newPath());
    await saveSafetensors(url, weights, { metadata });
    expect(contents(await loadSafetensors(url, "cpu:0"))).toEqual(contents(weights));
    expect(Object.entries(await readSafetensorsMetadata(url))).toEqual(Object.entries(metadata));
    await saveSafetensors(url, {});
    expect([await loadSafetensors(url, device), await readSafetensorsMetadata(url)]).toEqual([{}, {}]);
  });

  test("converts only the floats to { dtype }, and belongs to its scope", async () => {
    const path = newPath();
    await saveSafetensors(path, { w: device.tensor([1.5, -2], { dtype: "bfloat16" }), ids: device.tensor([3n]) });
    let ids: Tensor | undefined;
    const w = await scope(async () => {
      const weights = await loadSafetensors(path, device, { dtype: "float32" });
      ids = weights.ids;
      return weights.w;
    });
    expect([w?.dtype, w?.tolist(), ids?.dtype, ids?.disposed]).toEqual(["float32", [1.5, -2], "int64", true]);
    await expectError(() => loadSafetensors(path, device, { dtype: "int8" }), "UNSUPPORTED", /float tensors/);
  });
});

describe("loading", () => {
  test("takes unaligned tensors, null metadata and any byte as a bool", async () => {
    const header = { b: entry(1, 3, "I16", [1]), a: entry(0, 1, "BOOL"), __metadata__: null };
    const { a, b } = await loadSafetensors(fileWith(encode(` ${JSON.stringify(header)}`, [7, 1, 1])), device);
    expect([a?.dataSync(), b?.item()]).toEqual([Uint8Array.of(1), 257]);
  });

  const ONE = JSON.stringify(entry(0, 1));
  test.each<[string | Uint8Array, RegExp]>([
    ["", /cut short: it has 0 bytes/],
    [encode({}, [], 2n ** 63n), /header claims 9223372036854775808 bytes/],
    [encode({}, [], 99_000_000n), /cut short: it has 10 bytes, and needs at least 99000008/],
    [encode({ a: entry(0, 2 ** 40) }), /cut short/],
    [encode({ a: entry(0, 2), b: entry(1, 3) }, [0, 0, 0]), /"a" and "b" overlap/],
    [encode({ a: entry(1, 2) }, [0, 0]), /no tensor has the 1 bytes before "a"/],
    [encode({ a: entry(0, 1) }, [0, 0]), /no tensor has its last 1 bytes/],
    [encode({ a: entry(0, 1, "F32", [2 ** 30]) }, [0]), /"a" has 1 bytes, but F32 of shape \[1073741824\] takes/],
    [encode({ a: entry(0, 1, "U8", [-1, -1]) }, [0]), /has the shape \[-1, -1\]/],
    [encode({ a: entry(1, 0, "U8", [0]) }), /has the offsets \[1, 0\]/],
    [encode({ a: null }), /"a" is described by null/],
    [encode(`{"a":${ONE},"\\u0061":${ONE}}`, [0]), /has "a" twice/],
    [encode({ __metadata__: { step: 1 } }), /not an object of strings/],
    [encode("{'a'}"), /header is not JSON/],
    [encode("[]"), /header is not a JSON object/],
    [encode("[".repeat(3_000_002)), /more entries than a million tensors need/],
    ["version https://git-lfs.github.com/spec/v1\n", /is a Git LFS pointer/],
    ["\n<!DOCTYPE html><title>401</title>", /is a web page/],
    ['{"error":"Entry not found"}', /is JSON/],
    ["PK\x03\x04\0\0\x08\x08", /pickle or a zip/],
    [Buffer.from("80028a0a6cfc9c46f920", "hex"), /pickle or a zip/],
  ])("refuses bad file %#", (bytes, message) =>
    expectError(() => loadSafetensors(fileWith(bytes), device), "BAD_FILE", message),
  );

  test("reads no further than the text of a header whose length lies", async () => {
    const content = contentOf(encode({}, [], 99_000_000n));
    const copyTo = vi.spyOn(content, "copyTo");
    await expectError(() => readHeader("w", { ...content, size: 2 ** 32 }), "BAD_FILE", /not JSON/);
    expect(sum(copyTo.mock.calls.map(([target]) => target.length))).toBeLessThan(2 ** 21);
  });

  test("takes a header whose length looks like the start of a pickle", async () => {
    expect(await valuesIn(fileWith(encode(`{"a":${ONE}}`.padEnd(0x280), [5])))).toEqual({ a: [5] });
  });

  test("a header gives what was written, and a damaged one is refused or still accounts for every byte", async () => {
    const names = fc.oneof(fc.string({ unit: "grapheme" }), fc.string({ unit: fc.constantFrom(...'"\\{}[]:,') }));
    const tensors = fc.uniqueArray(fc.tuple(names, fc.nat(4)), { selector: ([name]) => name, maxLength: 4 });
    const bytes = fc.oneof(fc.nat(255), fc.integer({ min: 48, max: 57 }));
    await fc.assert(
      fc.asyncProperty(tensors, fc.nat(), bytes, async (sizes, at, byte) => {
        const endOf = (count: number) => sum(sizes.slice(0, count).map(([, size]) => size));
        const header = sizes.map(([name], index) => [name, entry(endOf(index), endOf(index + 1))]).reverse();
        const file = encode(Object.fromEntries(header), Array(endOf(sizes.length)).fill(1));
        const { entries } = await readHeader("w", contentOf(file));
        expect(new Map(entries.map(({ name, start, end }) => [name, end - start]))).toEqual(new Map(sizes));

        await expectError(() => readHeader("w", contentOf(file.subarray(0, at % file.length))), "BAD_FILE", /short/);
        file[at % file.length] = byte;
        const outcome = await readHeader("w", contentOf(file)).catch((error: ChipmuxError) => error);
        if (outcome instanceof Error) return void expect(outcome).toBeInstanceOf(ChipmuxError);
        const bounds = [8 + file.readUInt32LE(), ...outcome.entries.map(({ end }) => end)];
        expect([...outcome.entries.map(({ start }) => start), file.length]).toEqual(bounds);
      }),
    );
  });

  test("refuses a dtype that tensors or the device lack before it uploads anything", async () => {
    const upload = vi.spyOn(driver, "upload");
    const withSecond = (type: string, size: number) =>
      fileWith(encode({ a: entry(0, 1), b: entry(1, 3, type, [size]), __metadata__: { type } }, [1, 192, 63]));
    for (const path of [withSecond("F8_E4M3", 2), withSecond("U16", 1), withSecond("F3", 5)]) {
      const { type } = await readSafetensorsMetadata(path);
      await expectError(() => loadSafetensors(path, device), "UNSUPPORTED", RegExp(`"b" .* "${type}"`));
    }
    vi.spyOn(driver, "dtypes", "get").mockReturnValue(["uint8", "float32"]);
    await expectError(() => loadSafetensors(withSecond("BF16", 1), device), "UNSUPPORTED", /bfloat16, which cpu:0/);
    expect(upload).not.toHaveBeenCalled();
    expect((await loadSafetensors(withSecond("BF16", 1), device, { dtype: "float32" })).b?.item()).toBe(1.5);
  });

  test("frees what it has loaded if the file shrinks half way", async () => {
    const path = fileWith(encode({ a: entry(0, 1), b: entry(1, 2) }, [1, 2]));
    vi.spyOn(driver, "synchronize").mockImplementation(() => fs.promises.truncate(path));
    const [upload, free] = [vi.spyOn(driver, "upload"), vi.spyOn(driver, "free")];
    await expectError(() => loadSafetensors(path, device), "BAD_FILE", /cut short while being read/);
    expect(upload).toHaveBeenCalledOnce();
    expect(free.mock.calls.flat()).toContain(upload.mock.results[0]?.value);
  });

  test("refuses wrong arguments", async () => {
    await expectError(() => loadSafetensors(newPath(), device), "BAD_FILE", /no such file/);
    await expectError(() => loadSafetensors(new URL("data:,x"), device), "BAD_USAGE", /file URL/);
    await expectError(() => loadSafetensors(newPath(), undefined as never), "BAD_USAGE", /Accelerator/);
  });

  test("Model.load says what such a file is, whatever its name", async () => {
    const bytes = encode({ a: entry(0, 1) }, [1]);
    const files = { "a.safetensors": bytes, "a.onnx": bytes, "a.mxq": bytes, "a.safetensors.index.json": "{}" };
    const folder = folderWith(files);
    for (const source of [bytes, ...Object.keys(files).map((name) => join(folder, name))]) {
      await expect(Model.load(source)).rejects.toMatchObject({
        code: "BAD_MODEL",
        message: expect.stringContaining("is a safetensors checkpoint"),
        fix: expect.stringContaining("loadSafetensors"),
      });
    }
  });
});

describe("shards", () => {
  const [INDEX, FIRST, SECOND] = ["model.safetensors.index.json", "m-1-of-2.safetensors", "m-2-of-2.safetensors"];
  const shards = {
    [FIRST]: encode({ a: entry(0, 1), __metadata__: { step: "3" } }, [1]),
    [SECOND]: encode({ b: entry(0, 1), a: entry(1, 2) }, [2, 9]),
  };
  const indexed = (b: unknown) => folderWith({ ...shards, [INDEX]: JSON.stringify({ weight_map: { a: FIRST, b } }) });

  test("load by their index or their folder, through links too", async () => {
    const [blobs, snapshot] = [indexed(SECOND), folderWith()];
    for (const name of fs.readdirSync(blobs)) fs.symlinkSync(join(blobs, name), join(snapshot, name));
    for (const path of [join(blobs, INDEX), snapshot]) expect(await valuesIn(path)).toEqual({ a: [1], b: [2] });
    expect(await readSafetensorsMetadata(snapshot)).toEqual({ step: "3" });
  });

  test("are all checked before any is loaded, and lie within the folder", async () => {
    const upload = vi.spyOn(driver, "upload");
    const outside = join(folderWith(shards), SECOND);
    for (const file of [outside, outside.replace(root, ".."), outside.replace(root, "x/../.."), 5]) {
      await expectError(() => valuesIn(indexed(file)), "BAD_FILE", /no file within its folder/);
    }
    await expectError(() => valuesIn(indexed("gone")), "BAD_FILE", /gone: there is no such file/);
    await expectError(() => valuesIn(indexed(FIRST)), "BAD_FILE", /lacks the tensor "b"/);
    await expectError(() => valuesIn(folderWith({ [INDEX]: "{}" })), "BAD_FILE", /no weight_map/);
    expect(upload).not.toHaveBeenCalled();
  });

  test("a folder must make plain which checkpoint is meant", async () => {
    const one = encode({ a: entry(0, 1) }, [1]);
    const named = (...names: string[]) => folderWith(Object.fromEntries(names.map((n) => [`${n}.safetensors`, one])));
    expect([await valuesIn(named("adapter")), await valuesIn(named("a", "model"))]).toEqual([{ a: [1] }, { a: [1] }]);
    await expectError(() => valuesIn(named("a", "b")), "BAD_FILE", /several checkpoints/);
    await expectError(() => valuesIn(named("model-00001-of-00002")), "BAD_FILE", /or an index of shards/);
  });
});

describe("saving", () => {
  test.each(["can", "cannot"])("takes the values of its call, on a device that %s retain them", async (ability) => {
    const path = newPath();
    const own = new Accelerator("cpu:0");
    const [a, b] = [own.tensor([1, 2]), own.arange(4).view(2, 2)];
    const download = vi.spyOn(driver, "download");
    if (ability === "cannot") Object.assign(driver, { retain: undefined });
    const saved = saveSafetensors(path, { a, row: b.select(0, 1), turned: b.t() });
    Reflect.deleteProperty(driver, "retain");
    expect(download).toHaveBeenCalledTimes(ability === "can" ? 0 : 3);
    a.add_(1);
    b.select(0, 1).fill_(9);
    own.dispose();
    await saved;
    expect(JSON.stringify(await valuesIn(path))).toBe('{"row":[2,3],"turned":[[0,2],[1,3]],"a":[1,2]}');
  });

  test("the last of several calls for one path wins", async () => {
    const path = newPath();
    const [slow, quick] = [device.zeros([2 ** 20]), device.tensor(1)];
    await Promise.all([saveSafetensors(path, { slow }), saveSafetensors(path, { quick })]);
    expect(Object.keys(await loadSafetensors(path, device))).toEqual(["quick"]);
  });

  test("a failure keeps the old file, leaves no other, and lets go of the tensors", async () => {
    const path = fileWith("old");
    const [retain, free] = [vi.spyOn(driver, "retain"), vi.spyOn(driver, "free")];
    vi.spyOn(driver, "download").mockRejectedValue(new ChipmuxError("DEVICE_LOST", "lost", "Retry."));
    await expectError(() => saveSafetensors(path, { a: device.tensor(1), b: device.tensor(2) }), "DEVICE_LOST");
    expect([fs.readdirSync(join(path, "..")), fs.readFileSync(path, "utf8")]).toEqual([["w.safetensors"], "old"]);
    expect(retain).toHaveBeenCalledTimes(2);
    for (const [buffer] of retain.mock.calls) expect(free.mock.calls.flat()).toContain(buffer);
  });

  test("keeps a file's permissions, and replaces a link rather than what it leads to", async () => {
    const [blob, link] = [fileWith("blob"), newPath()];
    fs.chmodSync(blob, 0o660);
    fs.symlinkSync(blob, link);
    await saveSafetensors(link, {});
    expect([fs.lstatSync(link).mode, fs.readFileSync(blob, "utf8")]).toEqual([0o100660, "blob"]);
  });

  test("refuses what it could not write faithfully", async () => {
    const [path, a, gone] = [newPath(), device.tensor(1), device.tensor(1)];
    gone.dispose();
    const save = (weights: unknown, metadata?: unknown) => () =>
      saveSafetensors(path, weights as never, { metadata: metadata as never });
    await expectError(save(new Map([["a", a]])), "BAD_USAGE", /got a Map/);
    await expectError(save({ layer: { a } }), "BAD_USAGE", /"layer" to be a Tensor/);
    await expectError(save({ __metadata__: a }), "BAD_USAGE", /cannot be named/);
    await expectError(save({ "\ud800": a }), "BAD_USAGE", /surrogate/);
    await expectError(save({ a }, { step: 1 }), "BAD_USAGE", /"step" to be a string/);
    await expectError(save({ a, gone }), "DISPOSED");
    let traced: Promise<void> | undefined;
    jit((x: Tensor) => {
      traced = saveSafetensors(path, { x });
      return x.neg();
    })(a);
    await expectError(() => traced, "NOT_TRACEABLE");
    await expectError(() => saveSafetensors(`${path}.index.json`, { a }), "BAD_USAGE", /index/);
    await expectError(() => saveSafetensors(join(path, "w"), { a }), "BAD_FILE", /folder does not exist/);
    await expectError(() => saveSafetensors(root, { a }), "BAD_FILE", /not a file/);
    expect(fs.readdirSync(join(path, ".."))).toEqual([]);
  });
});
