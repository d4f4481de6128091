import { cpSync, readdirSync, readFileSync, rmSync, truncateSync, utimesSync } from "node:fs";
import { PbfWriter } from "pbf";
import { describe, expect, test } from "vitest";
import { runLater, runNow } from "../../src/compute/async/steps.js";
import { DiskCache } from "../../src/compute/drivers/pjrt/disk-cache.js";
import { formatProgramFile, parseProgramFile } from "../../src/compute/drivers/pjrt/program-file.js";
import { Accelerator } from "../../src/index.js";
import { expectError } from "../support/errors.js";
import { addGpus, NVML_STAND_IN } from "../support/extra-devices.js";
import { installation, simulate, type TestHost } from "../support/host.js";

// Finding, starting and leasing for PJRT, against a stand-in. Computing is tested on real plugins, in test/interop.

const PLUGIN = `${installation}/libtpu.so`;
const TPU = { TPU_LIBRARY_PATH: PLUGIN };

const PRELUDE = `
const { Accelerator, lease, listDevices, Mesh, Model } = await import("${installation}/dist/index.js");
const say = (...words) => process.getBuiltinModule("fs").writeSync(1, words.join(" ") + "\\n");
const states = async () => say((await listDevices()).devices.map(({ state }) => state));
const open = (...args) => {
  try { const device = new Accelerator(...args); say(device.id, device.capabilities.runtime.split(" for ")[1]); return device }
  catch ({ code, message, fix }) { say(code, message, fix) }
};`;
const node = (script: string) => [process.execPath, "--input-type=module", "-e", PRELUDE + script];

async function linesOf(host: TestHost, script: string, env: Record<string, string>, flags?: string): Promise<string[]> {
  const job =
    flags === undefined ? host.spawn(node(script), { env }) : host.start(`run ${flags}`, node(script), { env });
  const { code, stdout, stderr } = await job.finish();
  expect({ code, stderr: stderr.replace(/^chipmux: leased.*\n/, "") }).toEqual({ code: 0, stderr: "" });
  return stdout.trim().split("\n");
}

describe("finding a plugin", () => {
  test("a missing one gets the command that installs it, and costs no lease", async () => {
    const host = simulate("v5e-1");
    const lines = await linesOf(host, 'open(0); open("pjrt:0"); await states()', { PATH: "/nowhere" });
    expect(lines).toEqual([
      expect.stringMatching(/^NO_DRIVER .*pip install libtpu/),
      expect.stringMatching(/^NO_DRIVER .*CHIPMUX_PJRT_PLUGIN/),
      "free",
    ]);
  });

  test("one in the active environment is found, but is not let loose on a simulated chip", async () => {
    const host = simulate("v5e-1");
    cpSync(PLUGIN, `${host.root}/home/venv/lib/python3.12/site-packages/libtpu/libtpu.so`);
    const expected = [expect.stringMatching(/^DEVICE_UNUSABLE tpu:0 is simulated/)];
    expect(await linesOf(host, "open(0)", { VIRTUAL_ENV: "venv" })).toEqual(expected);
    expect(await linesOf(host, "open(0)", { PYTHONPATH: "venv/lib/python3.12/site-packages" })).toEqual(expected);
  });

  test("what is no plugin is refused", async () => {
    const open = (plugin: string) => () => new Accelerator("pjrt:0", { plugin });
    await expectError(open("/nowhere.so"), "NO_DRIVER", /the plugin option is "\/nowhere.so", which does not exist/);
    await expectError(open("README.md"), "NO_DRIVER", /invalid ELF header/);
    await expectError(open(`${installation}/libcuda.so.1`), "NO_DRIVER", /undefined symbol: GetPjrtApi/);
    await expectError(() => new Accelerator("cpu:0", { plugin: PLUGIN }), "BAD_USAGE");
  });

  test("a plugin for another platform, or of another major version, is refused", async () => {
    const host = simulate("v5e-1");
    const script = "open(0); await states()";
    expect((await linesOf(host, script, { ...TPU, PLUGIN_PLATFORM: "cpu" })).slice(-2)).toEqual([
      expect.stringMatching(/^NO_DRIVER .* for cpu, and cannot run tpu:0/),
      "free",
    ]);
    expect(await linesOf(host, script, { ...TPU, PLUGIN_MAJOR: "1" })).toEqual([
      expect.stringMatching(/version 1.67 of the API/),
      "free",
    ]);
  });

  test("libtpu is known by what it reports, whatever its file is called", async () => {
    const host = simulate("cpu");
    cpSync(PLUGIN, `${host.root}/home/renamed.so`);
    const listenersAfter = async (env: Record<string, string>) =>
      (await linesOf(host, 'open("pjrt:0"); say(process.listenerCount("SIGPROF"))', env)).at(-1);
    expect(await listenersAfter({ CHIPMUX_PJRT_PLUGIN: "renamed.so", PLUGIN_PROFILER: "1" })).toBe("1");
    expect(await listenersAfter({ CHIPMUX_PJRT_PLUGIN: PLUGIN, PLUGIN_PLATFORM: "cpu" })).toBe("0");
  });

  test("only the functions that it has are called", async () => {
    const script = `const device = open("pjrt:2");
      const memory = device.allocatePinnedMemory([9]); say(memory.access); memory.dispose();
      const model = await Model.load(Buffer.from("module {}"));
      await model.launch(device).catch(({ code, message }) => say(code, message.match(/has no \\w+/)));
      open("pjrt:8"); device.dispose();`;
    const env = { CHIPMUX_PJRT_PLUGIN: PLUGIN, CHIPMUX_CACHE_DIR: "cache", PLUGIN_SAYS_DMA: "1" };
    const ending = [
      "UNSUPPORTED has no PJRT_Client_Compile",
      expect.stringMatching(/^NO_SUCH_DEVICE .* It has 8/),
      "stop",
    ];
    const host = simulate("cpu");
    expect(await linesOf(host, script, env)).toEqual([
      "start chips=all",
      "map",
      "unmap",
      "pjrt:2 chip 2",
      "map",
      "dma",
      "unmap",
      ...ending,
    ]);
    expect(await linesOf(host, script, { ...env, PLUGIN_SLOTS: "110" })).toEqual([
      "start chips=all",
      "pjrt:2 chip 2",
      "staged",
      ...ending,
    ]);
  });
});

describe("a TPU", () => {
  test("is leased before libtpu starts, which sees that chip alone, and is kept until the process ends", async () => {
    const host = simulate("v5e-4");
    const script = `open("tpu:1").dispose(); say(process.env.TPU_VISIBLE_CHIPS ?? "unset"); open(1); open("tpu:2"); await states()`;
    const { TPU_VISIBLE_CHIPS } = await host.jobEnv("--devices tpu:1");
    expect(await linesOf(host, script, { ...TPU, PLUGIN_ON_START: "chipmux ls >at-start 2>&1 </dev/null" })).toEqual([
      `start chips=${TPU_VISIBLE_CHIPS}`,
      "tpu:1 chip 0",
      "unset",
      "tpu:1 chip 0",
      expect.stringMatching(/^OUTSIDE_LEASE libtpu has started on tpu:1, and cannot add tpu:2/),
      "free,leased,free,free",
    ]);
    expect(readFileSync(`${host.root}/home/at-start`, "utf8")).toMatch(/tpu:1 .* leased/);
    expect(await host.states()).not.toContain("leased");
  });

  test("shares one runtime with the other chips of a lease, inherited or the program's own", async () => {
    const host = simulate("v5e-4");
    const { TPU_VISIBLE_CHIPS } = await host.jobEnv("--devices tpu:2,3");
    const expected = [`start chips=${TPU_VISIBLE_CHIPS}`, "tpu:3 chip 1", "tpu:2 chip 0"];
    expect(await linesOf(host, "open(1); open(0)", TPU, "--devices tpu:2,3")).toEqual(expected);
    const own =
      'const held = await lease({ devices: ["tpu:2,3"] }); open(1); open(0); await held.release(); await states()';
    expect(await linesOf(host, own, TPU)).toEqual([...expected, "free,free,leased,leased"]);
  });

  test("a mesh of a lease's chips is on the client that they have already", async () => {
    const script = `const mesh = new Mesh([open(1), open(0)]); say(mesh.id, mesh.capabilities.runtime.split(" for ")[1])`;
    expect(await linesOf(simulate("v5e-4"), script, TPU, "--chips 2")).toEqual([
      expect.stringMatching(/^start chips=\d,\d$/),
      "tpu:1 chip 1",
      "tpu:0 chip 0",
      "mesh(tpu:1,tpu:0) 2 × chip 1",
    ]);
  });

  test("that is open in another process names the holder, and libtpu is not started", async () => {
    const host = simulate("v5e-1");
    const [node] = (await host.ls()).devices[0]?.nodes ?? [];
    const holder = await host.open(node as string);
    expect(await linesOf(host, "open(0)", TPU)).toEqual([expect.stringMatching(`^DEVICES_BUSY .*pid ${holder.pid}`)]);
    expect(await linesOf(host, "open(0)", TPU, "--adopt")).toEqual([
      expect.stringMatching(`^DEVICES_BUSY tpu:0 is open in pid ${holder.pid} .*cat`),
    ]);
  });

  test("that will not start says why, and is released", async () => {
    const lines = await linesOf(simulate("v5e-1"), "open(0); await states()", { ...TPU, PLUGIN_ON_START: "false" });
    expect(lines.slice(1)).toEqual([
      expect.stringMatching(/^DEVICE_UNUSABLE tpu:0: libtpu.so could not start: no hardware is found/),
      "free",
    ]);
  });
});

test("a GPU is found by its PCI address, reserves no memory, and is leased until the process ends", async () => {
  const host = simulate("cpu");
  addGpus(host, 2);
  const env = {
    ...NVML_STAND_IN,
    CHIPMUX_CUDA_PLUGIN: PLUGIN,
    PLUGIN_PLATFORM: "cuda",
    CUDA_ORDER: "0000:ff:00.0,0000:ee:00.0,0000:a1:00.0",
  };
  const started = "start chips=all preallocate=0 memory_fraction=0.95 visible_devices=2";
  const script = `const [a, b] = [open("cuda:1"), open(1)]; a.dispose(); await states(); b.dispose(); await states();
    open(1); open(0)`;
  expect(await linesOf(host, script, env)).toEqual([
    started,
    "cuda:1 chip 2",
    "cuda:1 chip 2",
    "free,leased",
    "stop",
    "free,leased",
    started,
    "cuda:1 chip 2",
    expect.stringMatching(/^DEVICE_UNUSABLE cuda:0 cannot be reached.*CUDA_VISIBLE_DEVICES/),
  ]);
  expect((await host.ls({ env })).devices.map(({ state }) => state)).toEqual(["free", "free"]);
});

test("a number counts the GPUs that CUDA shows to this process", async () => {
  const host = simulate("cpu");
  addGpus(host, 3);
  const env = {
    ...NVML_STAND_IN,
    CHIPMUX_CUDA_PLUGIN: PLUGIN,
    PLUGIN_PLATFORM: "cuda",
    CUDA_ORDER: "0000:a0:00.0,0000:a1:00.0,0000:a2:00.0",
  };
  const opened = async (script: string, more = {}) =>
    (await linesOf(host, script, { ...env, ...more })).filter((line) => !/^(start|stop)/.test(line));
  expect(await opened('open(0); open("cuda:1")', { CUDA_VISIBLE_DEVICES: "2" })).toEqual([
    "cuda:2 chip 0",
    expect.stringMatching(/^OUTSIDE_POOL .*CUDA_VISIBLE_DEVICES/),
  ]);
  // What an ended lease has left still binds CUDA.
  expect(await opened("open(0)", await host.jobEnv("--devices cuda:2", { env }))).toEqual(["cuda:2 chip 0"]);
  // As in a container that was not given the first.
  rmSync(`${host.root}/dev/nvidia3`);
  expect(await opened("open()", { CUDA_ORDER: "0000:a1:00.0,0000:a2:00.0" })).toEqual(["cuda:1 chip 0"]);
});

/** The HloModuleProto of a function from a float32[4,3] in this layout to a float32. */
function hloTaking(minorToMajor: number[], tiles: number[][]): Uint8Array {
  const out = new PbfWriter();
  const message = (field: number, write: () => void) => out.writeMessage(field, write, undefined);
  const float32 = () => out.writeVarintField(2, 11);
  message(4, () => {
    message(1, () => {
      float32();
      out.writePackedVarint(3, [4, 3]);
      message(5, () => {
        out.writePackedVarint(1, minorToMajor);
        for (const tile of tiles) message(6, () => out.writePackedVarint(1, tile));
      });
    });
    message(2, float32);
  });
  return out.finish();
}

test("an input for a TPU is left to the default layout, which may be any, unless the program has another", async () => {
  const host = simulate("v5e-1");
  const script = `const model = await Model.load(Buffer.from("module {}")); await model.launch(new Accelerator());
    await model.infer(new Float32Array(12)).catch(({ message }) => say(message));`;
  const tiles = [
    [8, 128],
    [2, 1],
  ];
  const uploadedFor = async (hlo: Uint8Array) => {
    const plugin = { PLUGIN_HLO: host.write("hlo", hlo), PLUGIN_LAYOUT: "{0,1:T(8,128)(2,1)E(32)}" };
    return (await linesOf(host, script, { ...TPU, ...plugin, CHIPMUX_CACHE_DIR: "cache" })).at(-1);
  };
  expect(await uploadedFor(hloTaking([0, 1], tiles))).toBe("the default layout");
  expect(await uploadedFor(hloTaking([1, 0], tiles))).toBe("axes 1,0 tile 8,128 tile 2,1");
  expect(await uploadedFor(hloTaking([0, 1], [[1, 128]]))).toBe("axes 0,1 tile 1,128");
});

describe("compiled programs on disk", () => {
  const program = { platform: "tpu", device: "TPU v6 lite", executable: Buffer.from("an\nexecutable") };

  test("a file of format 1 opens, and is what is still written", async () => {
    const stored = readFileSync("test/fixtures/program-1.pjrt");
    expect(await runLater(parseProgramFile(stored))).toEqual(program);
    expect(runNow(formatProgramFile(program))).toEqual(stored);
  });

  test("any cut or flipped byte of the executable is noticed", async () => {
    const whole = runNow(formatProgramFile(program));
    for (const at of whole.keys())
      await expectError(() => runNow(parseProgramFile(whole.subarray(0, at))), "BAD_MODEL");
    await expectError(() => runNow(parseProgramFile(whole.with(-1, 0))), "BAD_MODEL", /damaged/);
    await expectError(
      () => runNow(parseProgramFile(Buffer.from('{"chipmux":"program","format":2}\n'))),
      "BAD_MODEL",
      /newer/,
    );
  });

  test("the cache drops its stalest entries beyond its limit, and does without a folder that it cannot write", () => {
    const host = simulate("cpu");
    const [stale, recent, fresh] = ["a", "b", "c"].map((digit) => digit.repeat(64)) as [string, string, string];
    for (const [age, key] of [recent, stale].entries()) {
      const path = host.write(`cache/programs/${key}.pjrt`, "");
      truncateSync(path, 600_000_000);
      utimesSync(path, 1000 - age, 1000 - age);
    }
    runNow(new DiskCache({ CHIPMUX_CACHE_DIR: `${host.root}/home/cache` }).write(fresh, Buffer.from("new")));
    expect(readdirSync(`${host.root}/home/cache/programs`)).toEqual([`${recent}.pjrt`, `${fresh}.pjrt`]);

    const broken = new DiskCache({ CHIPMUX_CACHE_DIR: host.write("file", "") });
    runNow(broken.write(fresh, Buffer.from("new")));
    expect(runNow(broken.read(fresh))).toBeUndefined();
  });
});
