import { mkdtempSync, rmSync, symlinkSync } from "node:fs";
import { beforeAll, describe, expect, test } from "vitest";
import { addGpus, NVML_STAND_IN } from "../support/extra-devices.js";
import { installation, simulate, type TestHost } from "../support/host.js";
import { copyInLayout, LAYOUT_CASES } from "./layouts.js";
import { arraysOf, exportNetworks } from "./networks.js";
import { inPackages, offline } from "./peers.js";

// XLA's real CUDA plugin, over a stand-in for libcuda that runs copies but no kernels, and tells which GPU each reached.

const GPU_BYTES = 256 * 2 ** 20;
const [A0, A1, A2] = ["0000:a0:00.0", "0000:a1:00.0", "0000:a2:00.0"];

/** For each thread of a script. It names a GPU by the last digit of its bus, which is its number in `cuda:N`. */
const PRELUDE = `
const { Accelerator, lease, Mesh, Model } = await import("file://${installation}/dist/index.js");
const { execSync } = process.getBuiltinModule("child_process");
const { readdirSync, writeSync } = process.getBuiltinModule("fs");
const koffi = process.getBuiltinModule("module").createRequire("${installation}/")("koffi");
const say = (...words) => writeSync(1, words.join(" ") + "\\n");
const readReport = koffi.load("libcuda.so.1").func("const char *stand_in_report()");
const report = () => Object.fromEntries(Object.entries(JSON.parse(readReport())).map(([pci, gpu]) => [pci[6], gpu]));
const contexts = () => say("contexts on", Object.keys(report()));
const memory = () => say("memory on", Object.keys(report()).filter((gpu) => report()[gpu].bytes > 0).join() || "none");
const states = () => say(JSON.parse(execSync("chipmux ls --json")).devices.map(({ state }) => state));
const launch = async (source, device) => { const model = await Model.load(source); await model.launch(device); return model };
const compute = async (id) => {
  try {
    const before = report();
    const device = new Accelerator(id);
    const model = await launch(Buffer.from("func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> { return %x : tensor<2xf32> }"), device);
    const [{ data }] = await model.infer(await device.tensor([4, 2]).data());
    const reached = Object.entries(report()).filter(([gpu, { copies }]) => copies > (before[gpu]?.copies ?? 0));
    say(device.id, "gave", data, "on", reached.map(([gpu]) => gpu));
    return device;
  } catch ({ code, message, fix }) { say(code, message, fix) }
};`;

const IN_WORKER = `
const inWorker = (script) => new Promise((resolve, reject) => {
  const source = encodeURIComponent(${JSON.stringify(PRELUDE)} + script);
  const { Worker } = process.getBuiltinModule("worker_threads");
  new Worker(new URL("data:text/javascript," + source), { execArgv: [] }).on("exit", resolve).on("error", reject);
});`;

const ranOn = (gpu: number, id = `cuda:${gpu}`) => `${id} gave 4,2 on ${gpu}`;
const refused = (id: string) => expect.stringMatching(`^DEVICE_UNUSABLE .* has started without ${id}, .* --chips N`);

let libraries: string;
let networks: string;

beforeAll(() => {
  libraries = mkdtempSync(`${installation}/cuda-`);
  for (const name of ["libcudart.so.13", "libcudnn.so.9"]) symlinkSync("../libcuda.so.1", `${libraries}/${name}`);
  networks = exportNetworks();
}, 120_000);

function hostWithGpus(): TestHost {
  const host = simulate("cpu");
  addGpus(host, 3);
  return host;
}

describe.each(["old", "new"])("the %s plugin", (age) => {
  const isOld = age === "old";

  async function linesOf(script: string, { host = hostWithGpus(), under = [] as string[], env = {} } = {}) {
    const plugin = inPackages(`xla-cuda-${age}`, "jax_plugins/xla_cuda13/xla_cuda_plugin.so");
    const node = [process.execPath, "--input-type=module", "-e", PRELUDE + IN_WORKER + script];
    const job = host.spawn(offline(...under, ...node), {
      env: {
        LD_LIBRARY_PATH: `${installation}:${libraries}`,
        CHIPMUX_CUDA_PLUGIN: plugin,
        CHIPMUX_PJRT_PLUGIN: plugin,
        CHIPMUX_CACHE_DIR: "cache",
        // Not in PCI order, so that a device's number cannot pass for its ordinal.
        CUDA_ORDER: [A2, A0, A1].join(),
        ...env,
      },
    });
    const { stdout, stderr, code } = await job.finish();
    expect({ code, stderr: stderr.replace(/^chipmux: leased.*\n/, "") }).toEqual({ code: 0, stderr: "" });
    return stdout.trim().split("\n");
  }

  describe("computes on the GPU that was opened, or refuses", () => {
    test.each([
      ["while the first is open", 'await compute("cuda:0"); await compute("cuda:1");'],
      ["after the first is disposed of", '(await compute("cuda:0")).dispose(); await compute("cuda:1");'],
      ["in a worker", `await compute("cuda:0"); await inWorker('await compute("cuda:1")');`],
      ["after a worker", `await inWorker('await compute("cuda:0")'); await compute("cuda:1");`],
    ])("a second one with a lease of its own, %s", async (_, script) => {
      expect(await linesOf(`${script} contexts(); states()`)).toEqual(
        isOld
          ? [ranOn(0), refused("cuda:1"), "contexts on 0", "leased,free,free"]
          : [ranOn(0), ranOn(1), "contexts on 0,1", "leased,leased,free"],
      );
    });

    test("those of one lease, inherited or the program's own, and no other", async () => {
      const script = `await compute(1); contexts(); await compute(0); await inWorker("await compute(1)"); contexts()`;
      const expected = [ranOn(2), isOld ? "contexts on 1,2" : "contexts on 2", ranOn(1), ranOn(2), "contexts on 1,2"];
      const inherited = {
        under: "chipmux run --devices cuda:1,2 --".split(" "),
        env: { CUDA_ORDER: [A0, A1, A2].join() },
      };
      expect(await linesOf(script, inherited)).toEqual(expected);
      expect(await linesOf(`await lease({ devices: ["cuda:1,2"] }); ${script}`)).toEqual(expected);
    });

    test("one of a lease that has passed another on, which it leaves alone", async () => {
      const script = `const { env } = await lease({ chips: 3 });
        const inner = process.getBuiltinModule("child_process").spawn("chipmux",
          ["run", "--devices", "cuda:1", "--", "sh", "-c", "echo started; cat"], { env });
        await new Promise((resolve) => inner.stdout.once("data", resolve));
        await compute("cuda:0"); contexts(); inner.stdin.end();`;
      expect(await linesOf(script)).toEqual([ranOn(0), isOld ? "contexts on 0,2" : "contexts on 0"]);
    });

    test("one that pjrt:N has opened with the same plugin, and the other way round", async () => {
      expect(await linesOf('await compute("pjrt:1"); await compute("cuda:1"); await compute("cuda:0");')).toEqual([
        ranOn(0, "pjrt:1"),
        ranOn(1),
        ranOn(0),
      ]);
      expect(await linesOf('await compute("cuda:1"); for (const n of [0, 2, 3]) await compute("pjrt:" + n);')).toEqual([
        ranOn(1),
        isOld ? refused("pjrt:0") : ranOn(2, "pjrt:0"),
        ranOn(1, "pjrt:2"),
        expect.stringMatching(/^NO_SUCH_DEVICE .* It has 3/),
      ]);
    });

    test("but not one that another process is using too", async () => {
      const host = hostWithGpus();
      const { pid } = await host.open("/dev/nvidia3");
      const env = { STAND_IN_NVML_PROCESSES: `C:0:${pid}:100` };
      expect(await linesOf('await compute("pjrt:1"); await compute("cuda:0");', { host, env })).toEqual([
        ranOn(0, "pjrt:1"),
        expect.stringMatching(`^DEVICES_BUSY .*${pid}`),
      ]);
    });

    test("the first in a container whose sysfs also lists the GPUs that it was not given", async () => {
      const host = hostWithGpus();
      for (const minor of [3, 2]) rmSync(`${host.root}/dev/nvidia${minor}`);
      expect(await linesOf("await compute()", { host, env: { CUDA_ORDER: A2 } })).toEqual([ranOn(2)]);
    });
  });

  test("a mesh of a lease's GPUs puts each shard on its own GPU, and gives the memory back", async () => {
    const script = `await lease({ devices: ["cuda:0,2"] });
      const gpus = [new Accelerator("cuda:2"), new Accelerator("cuda:0")];
      const mesh = new Mesh(gpus);
      const x = mesh.tensor([1, 2, 3, 4, 5], { shard: 0 });
      const copy = x.clone();
      say(await copy.data(), "in", copy.sharding.parts); memory(); contexts();
      mesh.dispose(); memory();`;
    expect(await linesOf(script)).toEqual(["1,2,3,4,5 in 2", "memory on 0,2", "contexts on 0,2", "memory on none"]);
  });

  describe("a GPU that is disposed of", () => {
    test("gives its memory back, stays leased until the process ends, and opens again", async () => {
      const host = hostWithGpus();
      const script = `for (const id of ["cuda:0", 0]) { const gpu = await compute(id); memory(); gpu.dispose(); memory(); states() }`;
      const round = [ranOn(0), "memory on 0", "memory on none", "leased,free,free"];
      expect(await linesOf(script, { host })).toEqual([...round, ...round]);
      expect((await host.ls({ env: NVML_STAND_IN })).devices[0]?.state).toBe("free");
    });

    test("gives it back while another is open, and opens again after the lease of both has ended", async () => {
      const script = `const held = await lease({ devices: ["cuda:0,1"] });
        const [first] = [await compute(0), await compute(1)];
        first.dispose(); memory(); await held.release(); states(); await compute("cuda:0"); await compute(0);`;
      expect((await linesOf(script)).slice(2)).toEqual(["memory on 1", "leased,leased,free", ranOn(0), ranOn(0)]);
    });

    test("by terminating its worker does the same", async () => {
      const script = `const { Worker } = process.getBuiltinModule("worker_threads");
        const busy = ${JSON.stringify(`${PRELUDE}
          const gpu = await compute(0), pinned = gpu.allocatePinnedMemory([1 << 20]);
          for (process.getBuiltinModule("worker_threads").parentPort.postMessage(0); ; ) await gpu.tensor(pinned).data();`)};
        const worker = new Worker(new URL("data:text/javascript," + encodeURIComponent(busy)), { execArgv: [] });
        await new Promise((resolve) => worker.once("message", () => setTimeout(resolve, 50)));
        memory(); await worker.terminate(); memory(); await compute(0);`;
      expect(await linesOf(script)).toEqual([ranOn(0), "memory on 0", "memory on none", ranOn(0)]);
    });

    test("by a worker's end does the same, and further workers cost no descriptors", async () => {
      const script = `const counts = [];
        for (const _ of [1, 2, 3]) { await inWorker("await compute(0)"); counts.push(readdirSync("/proc/self/fd").length) }
        memory(); states(); say(counts[2] - counts[1]); await compute(0);`;
      expect((await linesOf(script)).slice(2)).toEqual([ranOn(0), "memory on none", "leased,free,free", "0", ranOn(0)]);
    });
  });

  test.each(["cuda:0", "pjrt:1"])("%s reserves nothing, and can use nine tenths of its memory", async (id) => {
    const script = `const gpu = new Accelerator("${id}"); memory();
      say((await gpu.tensor(new Uint8Array(${Math.ceil(0.9 * GPU_BYTES)}).fill(7)).data()).at(-1));`;
    expect(await linesOf(script)).toEqual(["memory on none", "7"]);
  });

  test("a write in place that finds no room is reported by the next read, and loses nothing", async () => {
    const script = `const gpu = new Accelerator();
      const [x, y] = [7, 9].map((value) => gpu.tensor(new Int8Array(${Math.ceil(0.35 * GPU_BYTES)}).fill(value)));
      x.copy_(y);
      for (const _ of [1, 2]) say(await x.data().then((data) => data.at(-1), ({ code }) => code));`;
    expect(await linesOf(script)).toEqual(["OUT_OF_MEMORY", "7"]);
  });

  // The rounding takes a kernel, which cannot run here. So all that shows is that XLA has not dropped it.
  test("a float that is narrowed and widened again is not merely copied", async () => {
    const script = `const { jit } = await import("file://${installation}/dist/index.js");
      const x = new Accelerator().tensor([1.25 + 2 ** -20, 2]);
      const first = (compute) => compute(x).data().then(([value]) => value === 1.25 + 2 ** -20, () => false);
      say(await first(jit((a) => a.clone())), await first(jit((a) => a.to("bfloat16").to("float32"))));`;
    expect(await linesOf(script)).toEqual(["true false"]);
  });

  test("a program that was compiled on one GPU runs on another, in another process", async () => {
    const host = hostWithGpus();
    expect(await linesOf('await compute("cuda:0")', { host })).toEqual([ranOn(0)]);
    const script = `const model = await launch("cache/programs/" + readdirSync("cache/programs")[0], new Accelerator("cuda:1"));
      say(model.inferSync(Float32Array.of(4, 2))[0].data); contexts();`;
    expect(await linesOf(script, { host })).toEqual(["4,2", "contexts on 1"]);
  });

  describe("a program with layouts of its own takes and gives row-major arrays", () => {
    test("in any order of axes", async () => {
      const host = hostWithGpus();
      // An empty result is a constant, which takes a kernel.
      const cases = LAYOUT_CASES.map((each) => copyInLayout(...each)).filter(({ input }) => input.length > 0);
      const calls = cases.map(({ text, input }, index) => {
        const model = `await launch("${host.write(`${index}.mlir`, text)}", gpu)`;
        const data = `${input.constructor.name}.from({ length: ${input.length} }, (_, n) => n)`;
        return `for (const { data } of (${model}).inferSync(${data})) console.log(data.join());`;
      });
      expect(await linesOf(`const gpu = new Accelerator(); ${calls.join("")}`, { host })).toEqual(
        cases.flatMap(({ outputs }) => outputs),
      );
    });

    test("as JAX's text and bytecode, cached and serialized, from arrays and from pinned memory", async () => {
      const [input, output] = (["input", "output"] as const).map((side) => arraysOf(networks, "own_layouts", side)[0]);
      const script = `const gpu = new Accelerator();
        const [x, y] = [gpu.allocatePinnedMemory([2, 3, 4]), gpu.allocatePinnedMemory([3, 4, 2])];
        x.data.set([${input?.data}]);
        const check = async (path) => {
          const model = await launch(path, gpu);
          say((await model.infer(x.data.slice()))[0].data);
          y.data.fill(0); await model.inferPinnedMemory([x], [y]); say(y.data);
        };
        for (const form of ["mlir", "mlirbc", "mlir"]) await check("${networks}/own_layouts." + form);
        await check("cache/programs/" + readdirSync("cache/programs")[0]);`;
      expect(await linesOf(script)).toEqual(Array(8).fill(output?.data.join()));
    });
  });
});
