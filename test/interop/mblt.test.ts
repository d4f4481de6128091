import { readdirSync, readFileSync, readlinkSync, rmSync, symlinkSync } from "node:fs";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { range } from "../../src/common/collections.js";
import { orUndefined } from "../../src/common/errors.js";
import { checkAccelerator } from "../../src/conformance.js";
import { koffi } from "../../src/host/native.js";
import { Accelerator, type ErrorCode, type LaunchOptions, lease, Model } from "../../src/index.js";
import { expectError } from "../support/errors.js";
import { simulate, type TestHost } from "../support/host.js";
import { mxq, QB_STAND_IN, type StandInModel, sameShapes } from "../support/mxq.js";
import { peer } from "./peers.js";

// The real qbruntime package runs in this process, over the stand-in. Both read the real environment.
Object.assign(process.env, QB_STAND_IN, { CHIPMUX_QB_PYTHON: peer("mobilint") });

function enter(profile: string): TestHost {
  const host = simulate(profile);
  vi.stubEnv("CHIPMUX_ROOT", host.root);
  onTestFinished(() => void vi.unstubAllEnvs());
  return host;
}

function open(profile: string, id: string | number = 0): Accelerator {
  enter(profile);
  const device = new Accelerator(id);
  onTestFinished(() => device.dispose());
  return device;
}

async function launch(device: Accelerator, changes?: Partial<StandInModel>, options?: LaunchOptions): Promise<Model> {
  const model = await Model.load(mxq(changes), { format: "mxq" });
  await model.launch(device, options);
  return model;
}

function openNodes(): string[] {
  const files = readdirSync("/proc/self/fd").map((fd) => orUndefined(() => readlinkSync(`/proc/self/fd/${fd}`)));
  return files.flatMap((file) => file?.match(/\/dev\/((aries|regulus).*)/)?.[1] ?? []);
}

/** The line of /proc/self/maps for an address. */
function mappingAt(address: bigint): string | undefined {
  return readFileSync("/proc/self/maps", "utf8")
    .split("\n")
    .find((line) => {
      const [start = 0n, end = 0n] =
        line
          .match(/^(\w+)-(\w+)/)
          ?.slice(1)
          .map((hex) => BigInt(`0x${hex}`)) ?? [];
      return start <= address && address < end;
    });
}

const X = Float32Array.of(-2, -0.5, 0, 1, 1.5, 3);
const Y = X.map((x) => x * x + x);
const DEVICES = [
  { profile: "aries", id: "mblt:2", name: "aries-rb", access: "staged", concurrency: 16 },
  { profile: "regulus", id: "mblt:0", name: "regulus-rb", access: "shared", concurrency: 2 },
  { profile: "regulus", id: "mblt:1", name: "regulus-rb-usb", access: "staged", concurrency: 2 },
];

describe.each(DEVICES)("$name", ({ profile, id, name, access, concurrency }) => {
  test("conforms", async () => {
    const host = enter(profile);
    using device = new Accelerator(id);
    expect(device.capabilities).toEqual({
      runtime: `qb Runtime 1.5.0 for ${name}`,
      modelFormats: ["mxq"],
      tensorDTypes: [],
      pinnedDTypes: ["float32", "uint8"],
      pinnedAccess: access,
      pinnedOutputAccess: access,
      concurrency,
    });
    const results = await checkAccelerator(device, { model: host.write("net.mxq", mxq()) });
    expect(results).toHaveLength(7);
    expect(results.filter(({ problem, skipped }) => problem || skipped)).toEqual([]);
  });

  test("runs one program in pinned memory, from bytes to floats, and says how", async () => {
    const device = open(profile, id);
    const model = await launch(device, { inputDType: "Uint8", inputScale: [1] });
    const [x, y] = [device.allocatePinnedMemory([1, 1, 2, 3], "uint8"), device.allocatePinnedMemory([1, 2, 3])];
    x.data.set([0, 1, 2, 3, 4, 5]);
    await model.inferPinnedMemory([x], [y]);
    expect([...y.data]).toEqual([0, 2, 6, 12, 20, 30]);
    expect([x.access, y.access]).toEqual([access, access]);
    expect(/qb-pinned/.test(mappingAt(koffi().address(x.data)) ?? "")).toBe(access === "shared");
    await expectError(() => device.allocatePinnedMemory([4], "int8"), "UNSUPPORTED", /int8/);
    await expectError(
      () => model.inferPinnedMemory([x], [device.allocatePinnedMemory([1, 2, 3], "uint8")]),
      "DTYPE_MISMATCH",
    );
    expect([[0], []].map((shape) => device.allocatePinnedMemory(shape).data.length)).toEqual([0, 1]);
  });
});

test("the conformance rules fail a model that does not follow its input", async () => {
  const host = enter("aries");
  using device = new Accelerator(0);
  const results = await checkAccelerator(device, { model: host.write("stuck.mxq", mxq({ outputScale: [1000] })) });
  expect(results.flatMap(({ problem }) => problem ?? [])).toEqual([expect.stringContaining("the same for different")]);
});

describe("which chip opens", () => {
  const opened = (id: string | number) => {
    using device = new Accelerator(id);
    return `${device.id} ${openNodes()}`;
  };

  test("a number is the node's, even where that is not the PCI order", async () => {
    const { root } = enter("aries");
    expect(opened(3)).toBe("mblt:3 aries3");
    const [first, last] = [0, 3].map((n) => `/sys/class/aries/aries${n}`) as [string, string];
    const targets = [first, last].map((link) => readlinkSync(root + link));
    for (const link of [first, last]) rmSync(root + link);
    symlinkSync(targets[1] as string, root + first);
    symlinkSync(targets[0] as string, root + last);
    expect([opened(0), opened("mblt:0")]).toEqual(["mblt:3 aries0", "mblt:0 aries3"]);
    expect(openNodes()).toEqual([]);
  });

  test("under the program's own lease, a number counts its chips", async () => {
    enter("aries");
    await using _held = await lease({ devices: ["mblt:1", "mblt:3"] });
    expect([opened(0), opened(1)]).toEqual(["mblt:1 aries1", "mblt:3 aries3"]);
  });

  test("QBRUNTIME_VISIBLE_DEVICES may reorder the chips or hide them", async () => {
    const host = enter("aries");
    vi.stubEnv("QBRUNTIME_VISIBLE_DEVICES", "3,1");
    expect([opened("mblt:1"), opened("mblt:3")]).toEqual(["mblt:1 aries1", "mblt:3 aries3"]);
    await expectError(() => opened("mblt:0"), "OUTSIDE_POOL", /QBRUNTIME_VISIBLE_DEVICES/);
    expect(await host.states()).not.toContain("leased");
  });

  test("the runtime does not see past a missing node", async () => {
    rmSync(`${enter("aries").root}/dev/aries0`);
    await expectError(() => opened("mblt:1"), "NO_SUCH_DEVICE", /Acc_DeviceNotFound/);
  });
});

describe("shapes", () => {
  test("a model states its own, with its scales, and takes a batch", async () => {
    const model = await launch(open("aries"));
    const common = { dtype: "float32", shape: [1, 2, 3], batchable: true };
    expect([model.inputs, model.outputs]).toEqual([
      [{ name: "input0", ...common, quantization: { scale: [2], zeroPoint: [0] } }],
      [{ name: "output0", ...common, quantization: { scale: [0.25], zeroPoint: [0] } }],
    ]);
    const batch = { data: Float32Array.of(9, ...X, ...X.toReversed()).subarray(1), shape: [2, 1, 2, 3] };
    const wanted = [{ data: Float32Array.of(...Y, ...Y.toReversed()), dtype: "float32", shape: [2, 1, 2, 3] }];
    expect([await model.infer([batch]), model.inferSync([batch])]).toEqual([wanted, wanted]);
    expect(model.inferSync([X])).toEqual([{ data: Y, dtype: "float32", shape: [1, 2, 3] }]);
    await expectError(() => model.infer([batch.data]), "SHAPE_MISMATCH", /expected 6 elements/);
    await expectError(() => model.infer([{ data: X, shape: [3, 1, 2] }]), "SHAPE_MISMATCH", /\[1, 2, 3\]/);
    await expectError(() => model.infer([{ data: new Float32Array(), shape: [0, 1, 2, 3] }]), "SHAPE_MISMATCH");
  });

  test("several inputs and outputs keep their order, and share a batch size", async () => {
    const shapes = range(2).map(() => [1, 2, 3]);
    const model = await launch(open("aries"), {
      operation: "sumAndDifference",
      variants: [{ inputs: shapes, outputs: shapes }],
    });
    const { output0, output1 } = await model.infer({ input1: new Float32Array(6).fill(1), input0: X });
    expect([output0?.data, output1?.data]).toEqual([X.map((x) => x + 1), X.map((x) => x - 1)]);
    const two = { data: new Float32Array(12), shape: [2, 1, 2, 3] };
    await expectError(() => model.inferSync([X, two]), "SHAPE_MISMATCH", /batches of one size/);
  });

  test("the layout is the one that was asked for, even where the shape would suit both", async () => {
    const device = open("aries");
    const variants = [{ inputs: [[2, 2, 2]], outputs: [[1, 1, 2]] }];
    const means = {
      operation: "classifier",
      variants,
      weights: [
        [1, 0],
        [0, 1],
      ],
    } satisfies Partial<StandInModel>;
    const image = Float32Array.of(1, 2, 1, 2, 3, 4, 3, 4);
    const [hwc, chw] = [await launch(device, means), await launch(device, means, { layout: "chw" })];
    expect(await hwc.infer([image])).toMatchObject([{ data: Float32Array.of(2, 3), shape: [1, 1, 2] }]);
    expect(await chw.infer([image])).toMatchObject([{ data: Float32Array.of(1.5, 3.5), shape: [2, 1, 1] }]);
  });

  test("a pinned output must have the shape of its input's variant", async () => {
    const device = open("regulus");
    const model = await launch(device, { variants: sameShapes([2, 4, 3], [4, 2, 3]) });
    const [wide, tall] = [device.allocatePinnedMemory([2, 4, 3]), device.allocatePinnedMemory([4, 2, 3])];
    await expectError(() => model.inferPinnedMemory([wide], [tall]), "SHAPE_MISMATCH", /expected outputs of/);
    await model.inferPinnedMemory([tall], [device.allocatePinnedMemory([4, 2, 3])]);
  });

  test("variants and variable lengths are dynamic dimensions", async () => {
    const model = await launch(open("aries"), { variants: sameShapes([1, -2, 3], [4, 1, 3]) });
    expect(model.inputs).toMatchObject([{ shape: [-1, -1, 3], dimNames: ["height", "width", ""] }]);
    for (const shape of [
      [1, 4, 3],
      [4, 1, 3],
      [2, 1, 2, 3],
    ]) {
      const input = { data: Float32Array.of(...X, ...X), shape };
      const wanted = [{ data: Float32Array.of(...Y, ...Y), dtype: "float32", shape }];
      expect([model.inferSync([input]), await model.infer([input])]).toEqual([wanted, wanted]);
    }
    const odd = { data: X, shape: [2, 1, 3] };
    await expectError(() => model.infer([odd]), "SHAPE_MISMATCH", /\[1, 2n, 3\] or \[4, 1, 3\], but got \[2, 1, 3\]/);
  });

  test("large outputs of concurrent calls stay apart", async () => {
    const model = await launch(open("aries"), { variants: sameShapes([256, 256, 3]) });
    const calls = range(40).map((n) => model.infer([new Float32Array(256 * 256 * 3).fill(n % 5)]));
    const distinct = (await Promise.all(calls)).map(([y]) => [...new Set(y?.data as Float32Array)]);
    expect(distinct).toEqual(range(40).map((n) => [(n % 5) ** 2 + (n % 5)]));
  });
});

test("with the scales, int8 in or out gives what float32 does", async () => {
  const device = open("aries");
  const perChannel = { inputScale: [2, 4, 8] };
  const toFloat = await launch(device, perChannel, { inputDType: "int8" });
  const toInt8 = await launch(device, perChannel, { inputDType: "int8", outputDType: "int8" });
  const [scaleIn, scaleOut] = [toInt8.inputs[0], toInt8.outputs[0]].map((info) => info?.quantization?.scale ?? []);
  const quantized = Int8Array.from(X, (x, index) => Math.round(x * Number(scaleIn?.[index % 3])));
  expect(toFloat.inferSync([quantized])[0]?.data).toEqual(Y);
  const [{ data }] = await toInt8.infer([quantized]);
  expect(data).toBeInstanceOf(Int8Array);
  expect(Float32Array.from(data, (q) => q * Number(scaleOut?.[0]))).toEqual(Y);
  const bytes = await launch(device, {}, { inputDType: "uint8" });
  await expectError(() => bytes.infer([new Uint8Array(6)]), "DTYPE_MISMATCH", /Model_DtypeMismatched/);
});

describe("cores", () => {
  const everyMode: Partial<StandInModel> = { modes: ["Single", "Multi", "Global4", "Global8"] };

  test.each<[LaunchOptions, string, number[]]>([
    [{ coreMode: "single" }, "single", range(8)],
    [{ cores: [6, 0, 6] }, "single", [0, 6]],
    [{ coreMode: "multi" }, "multi", range(8)],
    [{ coreMode: " Global4" as "global4", clusters: [1] }, "global4", [4, 5, 6, 7]],
    [{ coreMode: "global8" }, "global8", range(8)],
  ])("%j reaches the runtime", async (options, coreMode, cores) => {
    const model = await launch(open("aries"), everyMode, options);
    expect(model.placement).toEqual({ coreMode, cores });
    expect(model.inferSync([X])[0]?.data).toEqual(Y);
  });

  test("the file's mode is the default, and one that it or the chip lacks is refused", async () => {
    const aries = open("aries");
    expect((await launch(aries, { modes: ["Global8"] })).placement?.coreMode).toBe("global8");
    await expectError(() => launch(aries, everyMode), "UNSUPPORTED", /Model_MXQAndModelConfigNotMatch/);
    await expectError(() => launch(aries, {}, { coreMode: "multi" }), "UNSUPPORTED", /is for \['Single'\]/);
    await expectError(() => launch(aries, { devices: ["regulus-rb"] }), "UNSUPPORTED", /IsNotSupportedHardware/);
    const regulus = open("regulus");
    expect((await launch(regulus, everyMode, { coreMode: "single" })).placement?.cores).toEqual([0]);
    await expectError(() => launch(regulus, everyMode, { cores: [1] }), "UNSUPPORTED", /has 1 core/);
    await expectError(() => launch(regulus, everyMode, { coreMode: "global8" }), "UNSUPPORTED", /has 1 core/);
  });

  test("asynchronous calls are on all eight at once", async () => {
    const device = open("aries");
    const model = await launch(device, { seconds: 0, meeting: 8 });
    const results = await Promise.all(range(64).map(() => model.infer([X])));
    expect(results.map(([y]) => y?.data)).toEqual(range(64).map(() => Y));
    const x = device.allocatePinnedMemory([1, 2, 3]);
    x.data.set(X);
    const ys = range(8).map(() => device.allocatePinnedMemory([1, 2, 3]));
    await Promise.all(ys.map((y) => model.inferPinnedMemory([x], [y])));
    expect(ys.map(({ data }) => data)).toEqual(ys.map(() => Y));
  });
});

test.each<[string, ErrorCode]>([
  ["Acc_NPUTimeout", "DEVICE_LOST"],
  ["Driver_WaitDoneTimeout", "DEVICE_LOST"],
  ["Driver_NotInitialized", "DEVICE_UNUSABLE"],
  ["Driver_FailedToAllocateModelMemory", "OUT_OF_MEMORY"],
  ["Acc_CoreAlreadyInUse", "DEVICES_BUSY"],
  ["Model_BrokenMXQ", "BAD_MODEL"],
  ["Model_ShapeMismatched", "SHAPE_MISMATCH"],
  ["Model_PredictError", "COMPUTE_FAILED"],
])("the status %s is the error %s, with the logged reason", async (fault, code) => {
  const device = open("aries");
  const model = await launch(device, { fault });
  const message = `qb Runtime cannot run the model on mblt:0 (${fault}): The model was made to fail.`;
  await expect(model.infer([X])).rejects.toMatchObject({ code, message, cause: { status: fault } });
  await expectError(() => model.inferSync([X]), code);
  expect((await (await launch(device)).infer([X]))[0]?.data).toEqual(Y);
});

describe("pinned memory", () => {
  test("on ARIES it holds a batch, in either layout", async () => {
    const device = open("aries");
    const model = await launch(device, {}, { layout: "chw" });
    const [x, y] = [device.allocatePinnedMemory([2, 3, 1, 2]), device.allocatePinnedMemory([2, 3, 1, 2])];
    x.data.set(X, 6);
    model.inferPinnedMemorySync([x], [y]);
    expect([...y.data]).toEqual([0, 0, 0, 0, 0, 0, ...Y]);
    await expectError(() => model.inferPinnedMemory([x], [device.allocatePinnedMemory([3, 1, 2])]), "SHAPE_MISMATCH");
  });

  test("on REGULUS, what cannot run in place is refused rather than copied", async () => {
    const device = open("regulus");
    const run = async (model: Model, shape: number[]) =>
      model.inferPinnedMemory([device.allocatePinnedMemory(shape)], [device.allocatePinnedMemory(shape)]);
    await expectError(async () => run(await launch(device), [2, 1, 2, 3]), "UNSUPPORTED", /one input at a time/);
    await expectError(async () => run(await launch(device, {}, { layout: "chw" }), [3, 1, 2]), "UNSUPPORTED", /hwc/);
    await expectError(async () => run(await launch(device, { offloads: true }), [1, 2, 3]), "UNSUPPORTED", /offload/);
  });

  test("on REGULUS, disposal gives the runtime's pages back and leaves their addresses valid", async () => {
    const device = open("regulus");
    const allocateMost = () => device.allocatePinnedMemory([40 * 2 ** 20], "uint8");
    const memory = allocateMost();
    const address = koffi().address(memory.data);
    await expectError(allocateMost, "OUT_OF_MEMORY", /BadAlloc/);
    memory.dispose();
    expect(mappingAt(address)).toMatch(/ rw-p 0+ 00:00 0/);
    allocateMost();
    device.dispose();
    expect(readFileSync("/proc/self/maps", "utf8")).not.toContain("qb-pinned");
  });
});

test("a device that is disposed of finishes its calls, and then leaves no node, thread or lease", async () => {
  const host = enter("aries");
  new Accelerator(0).dispose();
  const sockets = () =>
    readdirSync("/proc/self/fd").filter((fd) =>
      orUndefined(() => readlinkSync(`/proc/self/fd/${fd}`))?.startsWith("socket"),
    ).length;
  const before = sockets();
  const device = new Accelerator(0);
  const model = await launch(device, { seconds: 0.01 });
  const calls = range(40).map(() => model.infer([X]));
  device.dispose();
  expect(openNodes()).toEqual(["aries0"]);
  expect((await Promise.all(calls)).at(-1)?.[0]?.data).toEqual(Y);
  expect(openNodes()).toEqual([]);
  await expect.poll(sockets).toBeLessThanOrEqual(before);
  expect(await host.states()).not.toContain("leased");
});
