import { readFileSync } from "node:fs";
import { resolve } from "node:path";
import sharp from "sharp";
import { describe, expect, test } from "vitest";
import { formatNpy } from "../../src/cli/infer/npy.js";
import { type As, CHIPMUX, expectRefusal, installation, simulate } from "../support/host.js";
import { mxq, QB_STAND_IN, sameShapes } from "../support/mxq.js";
import { parseNpy } from "../support/npy.js";
import { offline, peer, startMounted, words } from "./peers.js";

// Whole programs on the qb Runtime driver: what they print, how they end, and what they find.

const REAL = { VIRTUAL_ENV: peer("mobilint", "."), PYTHONDONTWRITEBYTECODE: "1" };
const ON_STAND_IN: As = { env: { ...REAL, ...QB_STAND_IN } };

const PRELUDE = `import { Accelerator, Model } from "${installation}/dist/index.js";
  async function launch(id) {
    const [device, model] = [new Accelerator(id), await Model.load("net.mxq")];
    await model.launch(device);
    return model;
  }`;
const node = (script: string) => [process.execPath, "--input-type=module", "-e", PRELUDE + script];

describe("the real runtime, with no stand-in", () => {
  test.each([
    ["aries", /Acc_DeviceNotFound\): .*No ARIES device found/],
    ["regulus", /Acc_DeviceNotFound\): .*No REGULUS device found/],
  ])("finds no %s, in a typed error and off stdout", async (profile, message) => {
    const script = words(...CHIPMUX, "conform", "mblt:0", "--json");
    const { code, stdout } = await startMounted(profile, script, { env: REAL }).finish();
    expect(JSON.parse(stdout).error).toMatchObject({ code: "NO_SUCH_DEVICE", message: expect.stringMatching(message) });
    expect(code).toBe(2);
  });

  test("logs to stderr when a level is set", async () => {
    const env = { ...REAL, QBRUNTIME_LOG_LEVEL: "debug" };
    const outcome = await startMounted("aries", words(...CHIPMUX, "conform"), { env }).finish();
    expect(outcome).toMatchObject({ stdout: "", stderr: expect.stringMatching(/^E\d+ .*No ARIES device/m) });
  });
});

test.each([
  ["is damaged", "import no_such_module", /does not load: No module named .*\n.*pip install --force-reinstall/],
  ["is too old", "__version__ = 'v1.3.2'\nclass Accelerator: pass", /it is v1.3.2, and 1.4 or later .*\n.*pip install/],
  ["lacks a library", "import ctypes; ctypes.CDLL('libabsent.so.6')", /system's package that has libabsent.so.6\./],
])("a runtime that %s gets the fix for that", async (_, source, message) => {
  const host = simulate("aries");
  host.write("broken/qbruntime/__init__.py", source);
  const outcome = await host.chipmux("conform", [], { env: { ...REAL, PYTHONPATH: `${host.root}/home/broken` } });
  expectRefusal(outcome, 2, message);
});

describe("commands", () => {
  test("infer describes, runs and times a .mxq", async () => {
    const host = simulate("aries");
    host.write("모델 1.MXQ", mxq());
    host.write(
      "x.npy",
      Buffer.concat(formatNpy({ data: new Float32Array(12).fill(2), dtype: "float32", shape: [2, 3, 1, 2] })),
    );
    const flags = "x.npy --layout CHW --cores 1,5 -o out --runs 50 --concurrency 8 --json".split(" ");
    const { stdout, stderr } = await host.chipmux(["infer", "모델 1.MXQ", ...flags], [], ON_STAND_IN);
    expect(stderr).toBe("");
    expect(JSON.parse(stdout)).toMatchObject({
      device: "mblt:0",
      placement: { coreMode: "single", cores: [1, 5] },
      inputs: [{ name: "input0", shape: [3, 1, 2] }],
      timing: { runs: 50, concurrency: 8, pinned: true },
    });
    const { data, shape } = parseNpy(readFileSync(`${host.root}/home/out/output0.npy`));
    expect([data, shape]).toEqual([new Float32Array(12).fill(6), [2, 3, 1, 2]]);
  });

  test("infer times on copies what a REGULUS cannot run in place, and says so", async () => {
    const host = simulate("regulus");
    host.write("net.mxq", mxq({ offloads: true }));
    expect((await host.chipmux("infer net.mxq --runs 3", [], ON_STAND_IN)).stdout).toMatch(/on copied arrays/);
  });

  test("a file that the real runtime cannot parse is a bad model", async () => {
    const host = simulate("aries");
    host.write("net.mxq", "<html>Please log in</html>");
    const outcome = await host.chipmux("infer net.mxq", [], ON_STAND_IN);
    expectRefusal(outcome, 1, /cannot launch net.mxq on mblt:0 \(Model_FailedToLoadMXQ\): Failed to load model/);
    expect(outcome.stdout).toBe("");
  });

  test("conform shows the rules about models as skipped until one is named", async () => {
    const host = simulate("aries");
    host.write("net.mxq", mxq({ modes: ["Single", "Multi"] }));
    const conform = (flags: string) => host.chipmux(`conform ${flags}`, [], ON_STAND_IN);
    expect((await conform("")).stdout).toMatch(/^skip .*^2 of 7 rules hold.*--model/ms);
    expect(await conform("--model net.mxq --core-mode multi")).toMatchObject({
      code: 0,
      stdout: expect.stringMatching(/7 of 7/),
    });
    expectRefusal(await conform("--model net.mxq"), 2, /needs it named/);
  });

  test.each(["run", "run --isolate"])("under %s, a number counts the leased chips", async (run) => {
    const script = `for (const n of [1, 0]) {
      const { id } = new Accelerator(n);
      const opened = fs.readdirSync("/proc/self/fd").flatMap((fd) => { try { return fs.readlinkSync("/proc/self/fd/" + fd) } catch { return [] } });
      console.log(id, ...opened.filter((path) => path.startsWith("/dev/aries")).map((path) => fs.readFileSync(path, "utf8").trim()).sort());
    }`;
    const command = words(...CHIPMUX, ...run.split(" "), "--devices", "mblt:1,mblt:3", "--", ...node(script));
    const label = "for n in 0 1 2 3; do echo chip$n >/dev/aries$n; done";
    const { stdout } = await startMounted("aries", `${label}; ${command}`, ON_STAND_IN).finish();
    expect(stdout).toBe("mblt:3 chip3\nmblt:1 chip1 chip3\n");
  });
});

describe("a process with Python inside", () => {
  test("ends by itself once its calls have, and not before", async () => {
    const host = simulate("aries");
    host.write("net.mxq", mxq({ seconds: 0.2 }));
    const script = "(await launch(0)).infer([new Float32Array(6).fill(3)]).then(([y]) => console.log(y.data[0]))";
    expect(await host.spawn(node(script), ON_STAND_IN).finish()).toMatchObject({ code: 0, stdout: "12\n", stderr: "" });
  });

  test("keeps its event loop and Ctrl-C while calls are stuck", async () => {
    const host = simulate("aries");
    host.write("net.mxq", mxq({ seconds: 600 }));
    const script = `const model = await launch(0);
      for (let n = 0; n < 16; n++) model.infer([new Float32Array(6)]);
      setTimeout(async () => console.log((await fs.promises.stat(".")).isDirectory() && "responsive"), 50);`;
    const program = host.spawn(node(script), ON_STAND_IN);
    await program.shows(/responsive/);
    program.child.kill("SIGINT");
    expect(await program.done).toMatchObject({ signal: "SIGINT", stderr: "" });
  });

  test("can still use it after terminating a worker that was making one call after another", async () => {
    const host = simulate("aries");
    host.write("net.mxq", mxq({ variants: sameShapes([1, -2, 3]) }));
    const check = "if (model.inferSync([new Float32Array(6).fill(3)])[0].data[5] !== 12) throw new Error('wrong')";
    host.write(
      "worker.mjs",
      `${PRELUDE}
      import { parentPort } from "node:worker_threads";
      const model = await launch(1);
      for (let calls = 0; ; calls++) { ${check}; if (calls === 100) parentPort.postMessage("busy") }`,
    );
    const script = `const model = await launch(0);
      const worker = new worker_threads.Worker("./worker.mjs", { execArgv: [] });
      await events.once(worker, "message");
      await worker.terminate();
      ${check}; console.log("done");`;
    await host.spawn(node(script), ON_STAND_IN).shows(/done/);
  });

  test("gets the cores and the chip back from a worker that is terminated during a call on pinned memory", async () => {
    const host = simulate("aries");
    host.write("net.mxq", mxq({ seconds: 0.3, variants: sameShapes([64, 64, 3]) }));
    host.write(
      "worker.mjs",
      `${PRELUDE}
      import { parentPort } from "node:worker_threads";
      const [device, model] = [new Accelerator(0), await launch(0)];
      const [x, y] = [0, 1].map(() => device.allocatePinnedMemory([64, 64, 3]));
      void model.inferPinnedMemory([x], [y]);
      setTimeout(() => parentPort.postMessage("busy"), 50);`,
    );
    const script = `const worker = new worker_threads.Worker("./worker.mjs", { execArgv: [] });
      const nodes = () => fs.readdirSync("/proc/self/fd").filter((fd) => fs.existsSync("/proc/self/fd/" + fd) && /aries/.test(fs.readlinkSync("/proc/self/fd/" + fd).split("/").at(-1)));
      await events.once(worker, "message");
      const wasOpen = nodes().length > 0;
      await worker.terminate();
      console.log(wasOpen, nodes().length, (await (await launch(0)).infer([new Float32Array(64 * 64 * 3).fill(3)]))[0].data[0]);`;
    expect(await host.spawn(node(script), ON_STAND_IN).finish()).toMatchObject({ code: 0, stdout: "true 0 12\n" });
  });

  test("shares it among workers, and survives one that is terminated during a call", async () => {
    const host = simulate("aries");
    host.write("net.mxq", mxq({ seconds: 0.3, variants: sameShapes([512, 512, 48]) }));
    host.write(
      "worker.mjs",
      `${PRELUDE}
      import { parentPort, workerData } from "node:worker_threads";
      const call = (await launch(workerData)).infer([new Float32Array(512 * 512 * 48).fill(workerData)]);
      parentPort.postMessage(workerData === 0 ? "called" : (await call)[0].data.at(-1));`,
    );
    const script = `const results = [0, 1, 2].map(async (workerData) => {
        const worker = new worker_threads.Worker("./worker.mjs", { workerData, execArgv: [] });
        const [message] = await events.once(worker, "message");
        await worker.terminate();
        return message;
      });
      console.log(...(await Promise.all(results)), (await launch(3)).inferSync([new Float32Array(512 * 512 * 48).fill(3)])[0].data[0]);`;
    expect(await host.spawn(node(script), ON_STAND_IN).finish()).toMatchObject({ code: 0, stdout: "called 2 6 12\n" });
  });
});

describe.each([
  { profile: "regulus", inputDType: "Uint8", inputScale: [1], weight: 1 / 50 },
  { profile: "aries", inputDType: "Float32", inputScale: [32], weight: 1 },
] as const)("the example on $profile", ({ profile, weight, ...quantization }) => {
  test("goes from images to labels", async () => {
    const host = simulate(profile);
    const weights = [0, 1, 2].map((channel) => [0, 1, 2].map((label) => (channel === label ? weight : 0)));
    const variants = [{ inputs: [[32, 48, 3]], outputs: [[1, 1, 3]] }];
    host.write(
      "colours.mxq",
      mxq({ operation: "classifier", variants, weights, ...quantization, inputScale: [...quantization.inputScale] }),
    );
    host.write("labels.txt", "\ufeffred\r\ngreen\r\nblue\r\n\r\n");
    const paint = (background: string) => sharp({ create: { width: 90, height: 200, channels: 4, background } });
    host.write("leaf.jpg", await paint("#20e030").jpeg().toBuffer());
    host.write("sky.png", await paint("#1060f0").png().toBuffer());
    const classify = (...args: string[]) =>
      host
        .spawn(offline(process.execPath, resolve("examples/classify-image.mjs"), "colours.mxq", ...args), ON_STAND_IN)
        .finish();

    const { stdout } = await classify("leaf.jpg", "sky.png", "--labels", "labels.txt", "--top", "2");
    expect(stdout).toMatch(/^leaf.jpg\n +9\d\.\d% {2}green\n.* blue\nsky.png\n +[89]\d\.\d% {2}blue\n.* green\n$/);
    expectRefusal(await classify("labels.txt"), 1, /cannot read the image labels.txt/);
    host.write("short.txt", "red\n");
    expectRefusal(await classify("sky.png", "--labels", "short.txt"), 1, /1 labels, but the model has 3 classes/);
    expectRefusal(await classify("sky.png", "--labels", "leaf.jpg"), 1, /leaf.jpg is not UTF-8/);
  });
});
