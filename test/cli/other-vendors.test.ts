import { execFileSync } from "node:child_process";
import { readdirSync, rmSync } from "node:fs";
import { describe, expect, test } from "vitest";
import { inRootPidNamespace } from "../../src/host/processes.js";
import type { DeviceList } from "../../src/index.js";
import { outsideFile, testWith } from "../support/abilities.js";
import { ARIES_STAND_IN, addGpus, NVML_STAND_IN } from "../support/extra-devices.js";
import { expectRefusal, simulate } from "../support/host.js";

const GIB = 2 ** 30;
const EIGHT_CARD_CAPTURE = "../shared/data/ve-host-8-cards.tar.bz2";

describe("Vector Engines", () => {
  test("are numbered and selected by slot, not by minor", async () => {
    const host = simulate("ve");
    expect((await host.ls()).devices.map(({ nodes }) => nodes[0])).toEqual([
      "/dev/ve1",
      "/dev/ve2",
      "/dev/ve0",
      "/dev/ve3",
    ]);
    const env = await host.jobEnv("--devices ve:3 --devices ve:1", {
      env: { VEDA_VISIBLE_DEVICES: "3,1", VE_NODE_NUMBER: "0" },
    });
    expect(env).toMatchObject({ _VENODELIST: "1 3", VE_NODE_NUMBER: "1" });
    expect(env).not.toHaveProperty("VEDA_VISIBLE_DEVICES");
  });

  test.each([
    [{ clock_chip: 1600, clock_memory: 1760 }, "NEC VE10AE"],
    [{ memory_size: 24 }, "NEC VE10C"],
    [{ model: 2, num_of_core: 10 }, "NEC VE20A"],
    [{ model: 2 }, "NEC VE20B"],
  ])("%j is a %s", async (attributes, model) => {
    const host = simulate("ve");
    host.tree.attributes("/sys/class/ve/ve1", attributes);
    expect((await host.ls()).devices[0]).toMatchObject({ model, readings: { powerWatts: expect.closeTo(44.975) } });
  });

  test("are granted from one NUMA node", async () => {
    expect((await simulate("ve").jobEnv("--chips 2")).CHIPMUX_DEVICES).toBe("ve:0,ve:2");
  });

  test("a VE3 has its own sensors, and one that cannot be read is left out", async () => {
    const host = simulate("ve3");
    rmSync(`${host.root}/sys/class/ve/ve1/sensor_41`);
    const { devices } = await host.ls();
    expect(devices[0]).toMatchObject({ model: "NEC VE30", readings: { powerWatts: 95, temperatureCelsius: 45.75 } });
    expect(devices[1]?.readings).toEqual({ temperatureCelsius: 46 });
  });

  test("holders are the driver's live tasks, folded into processes, and not mere openers", async () => {
    const host = simulate("ve");
    await host.open("/dev/ve2");
    const job = host.spawn([process.execPath, "-e", "console.log('up'); process.stdin.resume()", "aveorun_ve1"]);
    await job.shows(/up/);
    const threads = readdirSync(`/proc/${job.pid}/task`).join(" ");
    host.tree.attributes("/sys/class/ve/ve1", { task_id_all: `${threads} 1 `, task_id_dead: "1 " });
    host.tree.attributes("/sys/class/ve/ve3", { task_id_all: "0 " });
    const { devices } = await host.ls();
    expect(devices.map(({ state }) => state)).toEqual(["busy", "free", "free", "busy"]);
    expect(devices[0]?.holders).toEqual([
      expect.objectContaining({ pid: job.pid, job: expect.objectContaining({ pid: process.pid }) }),
    ]);
    expect(devices[3]?.holders).toEqual([expect.objectContaining({ pid: 0, user: "unknown" })]);
  });

  testWith(outsideFile(EIGHT_CARD_CAPTURE))("a real host with eight cards reads correctly", async () => {
    const host = simulate("cpu");
    execFileSync("python3", ["-m", "tarfile", "--extract", EIGHT_CARD_CAPTURE, `${host.root}/home`], {
      stdio: "ignore",
    });
    const as = { env: { CHIPMUX_ROOT: `${host.root}/home/32intel64-2p8co2t+8ve` } };
    const { devices, warnings } = await host.ls(as);
    expect(warnings).toEqual([]);
    expect(devices.map(({ pci }) => pci?.slice(5, 7))).toEqual(["1b", "1c", "1d", "1e", "3d", "3f", "40", "41"]);
    expect(devices.map(({ details }) => details?.partitioned)).toEqual([...Array(7).fill(false), true]);
    // The capture has no /dev.
    expect(devices[0]).toMatchObject({
      model: "NEC VE10B",
      memoryTotalBytes: 48 * GIB,
      reason: expect.stringContaining("/dev/ve0"),
    });
    expect(devices[0]?.readings).toEqual({ temperatureCelsius: 45.25, powerWatts: expect.closeTo(12.1875 * 3.28 + 5) });

    const cores = (await host.json<DeviceList>("ls --kind cpu", as)).devices;
    expect(cores.map(({ numaNode }) => numaNode)).toEqual([...Array(8).fill(0), ...Array(8).fill(1)]);
    expect(cores[0]?.details).toEqual({ cpus: "0,16" });
  });
});

describe("Mobilint NPUs", () => {
  test("ARIES readings and holders come from the driver", async () => {
    const host = simulate("aries");
    const worker = await host.open("/dev/aries1");
    const monitor = await host.open("/dev/aries1");
    host.tree.file(
      "/dev/aries1",
      `temperature 49\npower 7870\nprocess ${worker.pid} ${GIB} 2\nprocess ${monitor.pid} 0 0`,
      0o666,
    );
    const { devices } = await host.ls({ env: ARIES_STAND_IN });
    expect(devices[0]).toMatchObject({ model: "Mobilint ARIES MLA400", memoryTotalBytes: 16 * GIB, state: "free" });
    expect(devices[0]?.readings).toEqual({ temperatureCelsius: 40, memoryUsedBytes: 0, utilization: 0 });
    expect(devices[1]).toMatchObject({
      state: "busy",
      readings: { temperatureCelsius: 49, powerWatts: 7.87, memoryUsedBytes: GIB, utilization: 0.25 },
      holders: [
        { pid: worker.pid, memoryUsedBytes: GIB, idle: false },
        { pid: monitor.pid, idle: true },
      ],
    });
  });

  test("a node belongs to the function that it lies beneath in sysfs", async () => {
    const host = simulate("aries");
    rmSync(`${host.root}/sys/class/aries`, { recursive: true });
    for (const chip of [0, 1, 2, 3]) {
      const folder = `/sys/devices/pci0000:4${chip}/0000:4${chip}:00.0/aries/aries${chip}`;
      rmSync(`${host.root}${folder}/device`);
      host.tree.link(`/sys/class/aries/aries${3 - chip}`, folder);
    }
    expect((await host.ls()).devices[0]).toMatchObject({ pci: "0000:40:00.0", nodes: ["/dev/aries3"] });
  });

  test("a driver that hangs costs a warning, not the other rows", async () => {
    const host = simulate("mixed");
    host.tree.file("/dev/aries0", "hang", 0o666);
    const { devices, warnings } = await host.ls({ env: ARIES_STAND_IN });
    expect(warnings).toContainEqual(expect.stringMatching(/mblt: .* no answer within/));
    expect(devices).toHaveLength(8);
    expect(devices[4]?.readings).toHaveProperty("powerWatts");
  });

  test("a job is told its nodes' numbers", async () => {
    const env = await simulate("aries").jobEnv("--devices mblt:1,mblt:3", { env: { QBRUNTIME_VISIBLE_DEVICES: "" } });
    expect(env.QBRUNTIME_VISIBLE_DEVICES).toBe("1,3");
  });

  test("REGULUS is leased although it is on no PCI bus", async () => {
    const host = simulate("regulus");
    expect((await host.ls()).devices.map(({ nodes }) => nodes[0])).toEqual(["/dev/regulus-npu0", "/dev/regulus-usb0"]);
    expectRefusal(await host.chipmux("run --chips 2", ["true"]), 2, /cannot work together/);
    await host.occupy("");
    expect(await host.states()).toEqual(["leased", "free"]);
  });
});

describe("NVIDIA GPUs", () => {
  test("are read through NVML", async () => {
    const host = simulate("cpu");
    addGpus(host, 2);
    const { devices } = await host.ls({ env: NVML_STAND_IN });
    expect(devices).toHaveLength(2);
    expect(devices[0]).toMatchObject({ model: "NVIDIA Stand-in", nodes: ["/dev/nvidia3"], memoryTotalBytes: 80 * GIB });
    expect(devices[0]?.readings).toEqual({
      memoryUsedBytes: 2 * GIB,
      utilization: 0.35,
      temperatureCelsius: 51,
      powerWatts: 123.5,
    });
    expect(devices[1]?.readings).not.toHaveProperty("powerWatts");
  });

  test("a process that computes makes a GPU busy; one that only has it open does not", async () => {
    const host = simulate("cpu");
    addGpus(host, 2);
    const worker = await host.open("/dev/nvidia3");
    await host.open("/dev/nvidia2");
    const env = { ...NVML_STAND_IN, STAND_IN_NVML_PROCESSES: `C:0:${worker.pid}:1024` };
    expect((await host.ls({ env })).devices).toMatchObject([
      { state: "busy", holders: [{ pid: worker.pid, memoryUsedBytes: GIB }] },
      { state: "free" },
    ]);
    // In a PID namespace, a driver's pid that has no node open is somebody else's number.
    const stranger = await host.ls({ env: { ...env, STAND_IN_NVML_PROCESSES: `C:0:${process.pid}:1` } });
    expect(stranger.devices[0]?.holders[0]?.pid).toBe(inRootPidNamespace() ? process.pid : 0);
  });

  test("a driver mismatch makes them unusable", async () => {
    const host = simulate("cpu");
    addGpus(host, 1);
    const { devices } = await host.ls({ env: { ...NVML_STAND_IN, STAND_IN_NVML_INIT: "18" } });
    expect(devices).toMatchObject([{ state: "unusable", reason: expect.stringMatching(/versions differ/) }]);
  });
});

describe("CPU cores", () => {
  test("a job is bound to its core, and its libraries are told", async () => {
    const host = simulate("v6e-8");
    const core = (await host.json<DeviceList>("ls --kind cpu")).devices.findLast(({ state }) => state === "free");
    const script = "import os; print(*sorted(os.sched_getaffinity(0)), sep=','); print(os.environ['OMP_NUM_THREADS'])";
    const env = { OMP_NUM_THREADS: "64" };
    const { stdout } = await host.chipmux(`run --devices ${core?.id}`, ["python3", "-c", script], { env });
    expect(stdout).toBe(`${core?.details?.cpus}\n1\n`);
  });

  test("a real core is leased through the real sysfs", async () => {
    const host = simulate("cpu");
    const as = { env: { CHIPMUX_ROOT: undefined, CHIPMUX_STATE_DIR: host.stateFolder } };
    const [, id] = await (await host.occupy("--kind cpu", as)).shows(/started on (.*)\./);
    const listing = await host.json<DeviceList>("ls --kind cpu", as);
    expect(listing).not.toHaveProperty("simulated");
    expect(listing.devices).toContainEqual(expect.objectContaining({ id, state: "leased" }));
  });
});
