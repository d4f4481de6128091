import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { describe, expect, test } from "vitest";
import { checkAccelerator } from "../../src/conformance.js";
import { Accelerator, lease } from "../../src/index.js";
import { ordinaryUser, testWith, twoUsers } from "../support/abilities.js";
import { expectError } from "../support/errors.js";
import { installation, simulate } from "../support/host.js";

const IMPORT = `const { Accelerator } = await import("${installation}/dist/index.js");`;
const node = (script: string) => [process.execPath, "--input-type=module", "-e", IMPORT + script];

test("the CPU's driver conforms", async () => {
  using device = new Accelerator("cpu:0");
  const results = await checkAccelerator(device);
  expect(results.length).toBeGreaterThan(20);
  expect(results.filter(({ problem }) => problem)).toEqual([]);
});

test("the table of operators in the docs is current", () => {
  const page = `${simulate("cpu").root}/home/operators.md`;
  execFileSync("node_modules/.bin/tsx", ["scripts/operator-table.ts", page]);
  expect(readFileSync("docs/reference/operators.md", "utf8")).toBe(readFileSync(page, "utf8"));
});

describe("opening", () => {
  test.each(["cpu:0", " CPU:00 ", "cpu"])("%j is the CPU, which says what it can do", (id) => {
    using device = new Accelerator(id);
    expect(device).toMatchObject({ id: "cpu:0", kind: "cpu" });
    expect(device.capabilities).toMatchObject({ modelFormats: ["onnx"], pinnedAccess: "shared" });
    expect(device.capabilities.runtime).toMatch(/^ONNX Runtime \d/);
  });

  test.each([-1, 1.5, Number.NaN, null, {}, "", "cpu:1", "cpu:0,1", "the fast one"])("%j is refused", async (id) => {
    await expectError(() => new Accelerator(id as string), id === "" ? "BAD_USAGE" : "NO_SUCH_DEVICE");
  });

  test("a number is never the CPU, not even under a lease of it", async () => {
    const host = simulate("cpu");
    await expectError(() => new Accelerator(undefined, { env: host.env }), "NO_ACCELERATOR");
    await using cores = await lease({ kind: "cpu", env: host.env });
    await expectError(() => new Accelerator(0, { env: cores.env }), "NO_ACCELERATOR");
  });

  test("twice is harmless, and each ends only what it made", async () => {
    const [first, second] = [new Accelerator("cpu:0"), new Accelerator("cpu:0")];
    const [a, b] = [first.tensor([1]), second.tensor([2])];
    const [memory, moved] = [first.allocatePinnedMemory([4]), a.to(second)];
    expect(b.add(a).item()).toBe(3);
    first.dispose();
    first.dispose();
    expect([a.disposed, memory.disposed, b.add(moved).item()]).toEqual([true, true, 3]);
    await expectError(() => first.zeros([1]), "DISPOSED", /Accelerator/);
    await expectError(() => b.add(a), "DISPOSED", /Tensor/);
    second.dispose();
  });

  test("the CPU has neither memory figures nor kernels of the user's", async () => {
    using device = new Accelerator("cpu:0");
    await expectError(() => device.memory(), "UNSUPPORTED", /cpu:0/);
    await expectError(() => device.loadModule("README.md"), "UNSUPPORTED", /cpu:0/);
  });

  test("it uses no more threads than its lease has cores", async () => {
    const count = `const before = threads(); new Accelerator("cpu:0").ones([512, 512]).exp(); console.log(threads() - before);
      function threads() { return process.getBuiltinModule("fs").readdirSync("/proc/self/task").length }`;
    const host = simulate("cpu");
    expect(await host.chipmux("run --kind cpu", node(count))).toMatchObject({ stdout: "0\n" });
  });
});

describe("leases", () => {
  test("a device that somebody else has leased or opened is refused", async () => {
    const host = simulate("mixed");
    const { env } = host;
    await host.occupy("--devices mblt:0");
    await expectError(() => new Accelerator("mblt:0", { env }), "DEVICES_BUSY", /mblt:0 leased by/);
    await expectError(() => new Accelerator("mblt:7", { env }), "NO_SUCH_DEVICE");
    await expectError(() => new Accelerator("gpu:0", { env }), "NO_SUCH_KIND");
    await expectError(() => new Accelerator(0, { env }), "BAD_USAGE", /cannot choose between/);
  });

  test("a failed opening leaves no lease", async () => {
    const host = simulate("mixed");
    await expectError(() => new Accelerator("ve:0", { env: host.env }), "NO_DRIVER", /ve:0/);
    expect(await host.states()).not.toContain("leased");
  });

  test("a missing library is named before a device's bad health", async () => {
    const host = simulate("ve");
    host.tree.attributes("/sys/class/ve/ve1", { os_state: 1 });
    expect((await host.states())[0]).toBe("unusable");
    for (const device of ["ve:0", 0]) {
      await expectError(() => new Accelerator(device, { env: host.env }), "NO_DRIVER", /ve:0 needs NEC's VEDA/);
    }
  });

  test("under a lease, a number counts its devices, and no other can be opened", async () => {
    const tryEach = `for (const id of [0, 1, 2, "ve:0", "cpu:0"]) {
      try { console.log(new Accelerator(id).id) } catch ({ code, message }) { console.log(code, message.match(/ve:\\d|leased 2/)[0]) } }`;
    const { stdout } = await simulate("ve").chipmux("run --devices ve:1,ve:3", node(tryEach));
    expect(stdout).toBe("NO_DRIVER ve:1\nNO_DRIVER ve:3\nNO_SUCH_DEVICE leased 2\nOUTSIDE_LEASE ve:0\ncpu:0\n");
  });

  test("a lease that the program itself holds is its own", async () => {
    const { env } = simulate("ve");
    await using _held = await lease({ devices: ["ve:2"], env });
    await expectError(() => new Accelerator(0, { env }), "NO_DRIVER", /ve:2/);
  });
});

describe("pinned memory", () => {
  const device = new Accelerator("cpu:0");
  const lockedKib = () => Number(readFileSync("/proc/self/status", "utf8").match(/VmLck:\s*(\d+)/)?.[1]);

  test("is locked as far as the kernel is concerned, until it is disposed of", async () => {
    const before = lockedKib();
    const memory = device.allocatePinnedMemory([2, 4096], "int16");
    expect(memory).toMatchObject({
      shape: [2, 4096],
      dtype: "int16",
      byteLength: 16384,
      locked: true,
      access: "shared",
    });
    expect([memory.data.constructor, lockedKib() - before]).toEqual([Int16Array, 16]);
    memory.dispose();
    memory.dispose();
    expect(lockedKib()).toBe(before);
    await expectError(() => memory.data, "DISPOSED");
  });

  testWith(...(process.getuid?.() === 0 ? [twoUsers] : []))("works unlocked beyond the limit", async () => {
    const script = `const memory = new Accelerator("cpu:0").allocatePinnedMemory([1 << 20], "uint8");
      memory.data.fill(7); console.log(memory.locked, memory.data.at(-1));`;
    const job = simulate("cpu").spawn(["sh", "-c", 'ulimit -l 64; exec "$@"', "sh", ...node(script)], ordinaryUser);
    expect(await job.finish()).toMatchObject({ stdout: "false 7\n", code: 0 });
  });

  test("is filled with numbers, in any dtype, or not at all", async () => {
    using ids = device.allocatePinnedMemory([4], "int64");
    ids.set([101, 2n ** 60n], 1);
    await expectError(
      () => ids.set([1, 2, 3], 2),
      "SHAPE_MISMATCH",
      /at most 4 elements for int64\[4\], but got 3 from 2/,
    );
    await expectError(() => ids.set([1, 2 ** 70]), "OUT_OF_RANGE", /int64 can hold/);
    await expectError(() => ids.set([1, "2"] as never), "BAD_USAGE", /got "2"/);
    await expectError(() => ids.set(5 as never), "BAD_USAGE", /list or a typed array/);
    expect(ids.data).toEqual(BigInt64Array.of(0n, 101n, 2n ** 60n, 0n));
  });

  test.each(["float16", "bfloat16"] as const)("of %s never takes numbers for bits", async (dtype) => {
    using memory = device.allocatePinnedMemory([5], dtype);
    memory.set([1.5, -2]);
    memory.data.set(Float32Array.of(0.25), 2);
    memory.data.subarray(3).set(Float64Array.of(8));
    memory.data.set(memory.data.slice(0, 1), 4);
    await expectError(() => memory.data.set([0.5]), "DTYPE_MISMATCH", /bit patterns/);
    await expectError(() => memory.data.fill(0.5), "DTYPE_MISMATCH", /bit patterns/);
    expect(device.tensor(memory).tolist()).toEqual([1.5, -2, 0.25, 8, 1.5]);
  });

  test("of a float that only models know takes nothing but bits", async () => {
    using memory = device.allocatePinnedMemory([1], "float8_e5m2");
    await expectError(() => memory.set([1]), "DTYPE_MISMATCH", /bits of float8_e5m2/);
    await expectError(() => memory.data.set(Float32Array.of(1)), "DTYPE_MISMATCH", /bits of float8_e5m2/);
  });

  test("may be empty or 0-d", () => {
    using empty = device.allocatePinnedMemory([0, 3]);
    using scalar = device.allocatePinnedMemory([], " Float64" as "float64");
    expect([empty.data.length, scalar.data]).toEqual([0, new Float64Array(1)]);
  });

  test.each([
    [[-1]],
    [[1.5]],
    [[Number.NaN]],
    [["4"]],
    [4],
    [undefined],
    [[2 ** 53]],
    [[2 ** 31, 2 ** 31]],
    [[2 ** 36]],
    [Array(99).fill(1)],
    [Array(2 ** 30)],
  ])("the shape %# is refused", (shape) =>
    expectError(() => device.allocatePinnedMemory(shape as number[]), "INVALID_SIZE", /^expected .* but /),
  );

  test("a dtype that it lacks is refused", async () => {
    await expectError(() => device.allocatePinnedMemory([1], "string"), "UNSUPPORTED", /"string"/);
    await expectError(() => device.allocatePinnedMemory([1], "constructor" as "bool"), "UNSUPPORTED");
  });
});
