import { readFileSync } from "node:fs";
import { describe, expect, test } from "vitest";
import { CHIPMUX, installation } from "../support/host.js";
import { KERNELS, like, OTHER_USER, onCard, outputOf, run, type Setup, STAND_IN, shown } from "./veda-scripts.js";

/** veda-tensors has no kernel that multiplies matrices, convolves, sorts, reverses, or reads or writes at indices. */
const LACKING = `matmul mm bmm einsum indexSelect indexCopy indexAdd gather scatter scatterAdd sort argsort topk flip
  multinomial nn.linear nn.embedding nn.conv2d nn.convTranspose2d nn.adaptiveMaxPool2d nn.adaptiveAvgPool2d
  nn.interpolate nn.scaledDotProductAttention nn.crossEntropy nn.nllLoss`.split(/\s+/);

describe("results", () => {
  test("it passes the conformance suite, by the command for it", async () => {
    const { code, stdout } = await run([...CHIPMUX, "conform", "ve:1", "--json"]);
    const { results, capabilities, refusals } = JSON.parse(stdout);
    const onFloats = results.find(({ rule }: { rule: string }) => rule.includes("operators on float32"));
    expect([onFloats.refused, refusals]).toEqual([["floorDivide", "remainder", "fmod", ...LACKING], 161]);
    expect(results.filter((result: object) => "problem" in result)).toEqual([]);
    expect([code, results.length > 15, capabilities.runtime]).toEqual([0, true, "VEDA 2.3.1"]);
  });

  test("it has every other operator of the CPU, but not the remainders of floats", async () => {
    const script = `const { supportedOperators } = await import("${installation}/dist/conformance.js");
      const [ours, cpu] = [ve, new Accelerator("cpu:0")].map(supportedOperators);
      const lacking = (name) => cpu[name].filter((dtype) => !dtype.includes("float16") && !ours[name].includes(dtype));
      show(Object.fromEntries(Object.keys(cpu).map((name) => [name, lacking(name)]).filter(([, { length }]) => length)));`;
    const integers = ["uint8", "int8", "int16", "int32", "int64"];
    const floats = ["float32", "float64"];
    const numbers = [...integers, ...floats];
    expect(await onCard(script)).toEqual([
      {
        ...Object.fromEntries(LACKING.map((name) => [name, expect.arrayContaining(floats)])),
        floorDivide: floats,
        remainder: floats,
        fmod: floats,
        matmul: numbers,
        mm: numbers,
        bmm: numbers,
        dot: integers,
      },
    ]);
  });

  test("thousands of seeded programs give the CPU's results, and leave no memory in use", async () => {
    const tsx = ["sh", "-c", 'cd "$0" && exec "$@"', process.cwd(), process.execPath, "--import", "tsx"];
    const [{ agreed, ...rest }] = shown(await run([...tsx, "test/interop/probes/veda-agreement.ts"])) as [
      { agreed: number },
    ];
    expect(rest).toEqual({
      problems: [],
      refusals: [
        '"bfloat16"',
        '"float16"',
        "argSort",
        "convolve",
        "gather",
        like(/^matmul/),
        "reverse",
        "scatter",
        like(/^the remainder of floats/),
      ],
      // The state of the generator of random numbers.
      allocatedBytes: 8,
    });
    expect(agreed).toBeGreaterThan(5000);
  });

  test("the kernels' own shortcomings do not show", async () => {
    const script = `const cube = ve.arange(8).view(2, 2, 2);
      show([
        ve.tensor([[-3, -1], [-2, -4]]).max(0).values, ve.tensor([-3, -1]).max(), ve.tensor([1, NaN, 3]).argmax(),
        ve.tensor([1000, 1000]).softmax(0), ve.tensor(1e-30, { dtype: "float64" }).log1p(), ve.tensor(-0.5).ceil().reciprocal().lt(0),
        cat([cube, cube], 1).select(0, 1).flatten(), cat(Array(2500).fill(cube.view(2, 4)), 1).sum(1),
        ve.tensor(-(2n ** 63n)).floorDivide(-1).lt(0),
      ]);`;
    expect(await onCard(script)).toEqual([
      [[-2, -1], -1, 1, [0.5, 0.5], 1e-30, true, [4, 5, 6, 7, 4, 5, 6, 7], [15000, 55000], true],
    ]);
  });

  test("tensors cross between cards and the CPU, in dtypes that only the CPU has too", async () => {
    const script = `const [other, cpu] = [new Accelerator("ve:3"), new Accelerator("cpu:0")];
      const x = cpu.tensor([1.5, -2], { dtype: "float16" }).to(ve, "float32").mul(2).to(other).add(1);
      const half = x.to(cpu, "bfloat16");
      show([x.device, half.dtype, half, ve.zeros([2]).copy_(x)]);
      show(await failure(() => half.to(ve)));
      show(await failure(() => x.add(ve.ones([2]))));`;
    expect(await onCard(script)).toEqual([
      ["ve:3", "bfloat16", [4, -3], [4, -3]],
      like(/^UNSUPPORTED/),
      like(/^DEVICE_MISMATCH/),
    ]);
  });
});

test("the manual's examples print what their comments say", async () => {
  const blocks = readFileSync("docs/reference/vector-engine.md", "utf8").matchAll(/```js\n(.*?)```/gs);
  const script = Array.from(blocks, ([, code]) => code)
    .join("")
    .replace('"chipmux"', `"${installation}/dist/index.js"`);
  const promised = Array.from(script.matchAll(/^console\.log.* \/\/ (.*\n)/gm), ([, line]) => line);
  expect(promised).toHaveLength(2);
  const outcome = await run(["env", "-C", STAND_IN, process.execPath, "--input-type=module", "-e", script]);
  expect(outcome).toMatchObject({ code: 0, stdout: promised.join("") });
});

describe("what veda-pytorch had to fix", () => {
  test("resizing a tensor with no storage gives it some, and growing one copies no more than it has", async () => {
    const script = `const [none, some] = [ve.empty([0]), ve.tensor([1, 2])];
      show([none.resize_(2, 2).add_(1), some.resize_(1000).narrow(0, 0, 3), some.sum(), some.resize_(0).numel()]);`;
    expect(await onCard(script)).toEqual([
      [
        [
          [1, 1],
          [1, 1],
        ],
        [1, 2, 0],
        3,
        0,
      ],
    ]);
  });

  test("a scalar keeps its value in every dtype, and promotes as in PyTorch", async () => {
    const script = `show(ve.capabilities.tensorDTypes.map((dtype) => ve.zeros([2], { dtype }).fill_(1).mul(3).add(2).sum()));
      const half = ve.tensor([3], { dtype: "int32" }).mul(2.5);
      show([half.dtype, half, String(ve.tensor([1n]).add(2n ** 60n).item()), ve.tensor([1], { dtype: "float64" }).mul(0.1)]);`;
    expect(await onCard(script)).toEqual([Array(8).fill(10), ["float32", [7.5], "1152921504606846977", [0.1]]]);
  });

  test("squeeze and unsqueeze share the storage", async () => {
    const script = `const x = ve.tensor([[[1], [2]]]);
      show([x.squeeze(), x.squeeze(0), x.squeeze(1), x.unsqueeze(-1), x.unsqueeze(-4)].map(({ shape }) => shape));
      x.squeeze().unsqueeze(0).mul_(10);
      show([x.squeeze_(), (await ve.memory()).allocatedBytes]);
      show(await failure(() => x.unsqueeze(2)));`;
    expect(await onCard(script)).toEqual([
      [[2], [2, 1], [1, 2, 1], [1, 2, 1, 1], [1, 1, 2, 1]],
      [[10, 20], 8],
      like(/^OUT_OF_RANGE/),
    ]);
  });

  test("a second start is accepted, and only the first to start VEDA ends it", async () => {
    const use = `const ve = new Accelerator("ve:0"); show(ve.ones([2]).sum()); process.on("exit", () => show(veda.vedaExit()));`;
    const NOT_INITIALIZED = 19;
    expect(await outputOf(`${OTHER_USER} show(veda.vedaInit(0)); ${use}`)).toEqual([0, 2, 0]);
    expect(await outputOf(`${OTHER_USER} ${use} show(veda.vedaInit(0));`)).toEqual([2, 1, NOT_INITIALIZED]);
  });
});

describe("the user's kernels", () => {
  const withKernels = (script: string, setup?: Setup) =>
    onCard(`const kernels = await ve.loadModule("${KERNELS}"); ${script}`, setup);

  test("run in order with operators, on tensors and their views", async () => {
    const script = `const saxpy = await kernels.kernel("saxpy", ["float32", "pointer", "pointer", "uint64"]);
      const y = ve.ones([2, 3]), before = y.clone();
      saxpy.launch(0.5, ve.arange(3, { dtype: "float32" }).mul(4), y.select(0, 1), 3);
      show([before.sum(), y.neg()]);
      const firstOf = await kernels.kernel("first_of", [" DevicePtr"]);
      show((await Promise.all([ve.arange(5, 9).narrow(0, 2, 1), ve.empty([0]), null].map((x) => firstOf.call(x)))).map(String));
      const types = "int8 int16 int32 int64 uint8 uint16 uint32 uint64 float32 float64".split(" ");
      const out = ve.zeros([10], { dtype: "float64" });
      (await kernels.kernel("store_each", ["pointer", ...types])).launch(out, -128, -300, -70000, -(2n ** 40n), 255, 65535, 2 ** 32 - 1, 2n ** 63n, 0.25, 0.1);
      // What has been launched outlives its module, and a second copy of that.
      (await ve.loadModule(new URL("file://${KERNELS}"))).dispose();
      (await kernels.kernel("greet", [])).launch();
      kernels.dispose();
      show(out);`;
    expect(await withKernels(script)).toEqual([
      [
        6,
        [
          [-1, -1, -1],
          [-1, -3, -5],
        ],
      ],
      ["7", "-1", "-1"],
      [-128, -300, -70000, -(2 ** 40), 255, 65535, 2 ** 32 - 1, 2 ** 63, 0.25, 0.1],
    ]);
  });

  test("the event loop turns while one runs, and operators queue behind it", async () => {
    const script = `const fs = await import("node:fs");
      (await import("node:child_process")).execFileSync("mkfifo", ["gate"]);
      const gate = fs.openSync("gate", "r+"), wait = await kernels.kernel("wait_for_byte", ["int32"]);
      const results = Promise.all([wait.call(gate), ve.tensor([1, 2]).mul(3).sum().data()]);
      await new Promise((resolve) => setTimeout(resolve, 50));
      fs.writeSync(gate, "A");
      const [byte, [sum]] = await results;
      show([Number(byte), sum]);`;
    expect(await withKernels(script)).toEqual([[65, 9]]);
  });

  test("mistakes are refused, and cost nothing", async () => {
    const script = `const x = ve.ones([2, 2]), saxpy = await kernels.kernel("saxpy", ["float32", "pointer", "pointer", "uint8"]);
      const gone = x.clone(); gone.dispose();
      for (const action of [
        () => ve.loadModule("absent.vso"), () => ve.loadModule("${installation}/package.json"), () => ve.loadModule(7),
        () => kernels.kernel("absent", []), () => kernels.kernel("absent", []), () => kernels.kernel("", []), () => kernels.kernel("saxpy", ["float"]),
        () => saxpy.launch(1, x), () => saxpy.launch(1, x, 0, 4), () => saxpy.launch(x, x, x, 4), () => saxpy.launch(1, x, x.t(), 4),
        () => saxpy.launch(1, x, x, 256), () => saxpy.launch(1, x, x, 0.5), () => saxpy.launch(1, x, gone, 4),
        () => saxpy.launch(1, x, new Accelerator("cpu:0").ones([4]), 4), () => jit((y) => (saxpy.launch(1, y, y, 4), y))(x),
        () => saxpy.call(1, ve.ones([2 ** 30]), x, 4), () => (kernels.dispose(), saxpy.launch(1, x, x, 4)),
      ]) show((await failure(action))?.split(" ")[0]);
      show(x.sum());`;
    const codes = `BAD_FILE BAD_FILE BAD_USAGE BAD_FILE BAD_FILE BAD_USAGE BAD_USAGE BAD_USAGE BAD_USAGE BAD_USAGE BAD_USAGE
      OUT_OF_RANGE OUT_OF_RANGE DISPOSED DEVICE_MISMATCH NOT_TRACEABLE OUT_OF_MEMORY DISPOSED`;
    expect(await withKernels(script)).toEqual([...codes.split(/\s+/), 4]);
  });
});
