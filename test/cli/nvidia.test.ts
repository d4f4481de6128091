import { execFileSync } from "node:child_process";
import { rmSync } from "node:fs";
import { describe, expect, test } from "vitest";
import type { DeviceList, Diagnosis } from "../../src/index.js";
import { bubblewrap, testWith } from "../support/abilities.js";
import { addGpus, NVML_STAND_IN, uuidOf } from "../support/extra-devices.js";
import { expectRefusal, simulate, type TestHost } from "../support/host.js";

// The ways in which NVIDIA's hosts differ from the plain one of other-vendors.test.ts.

function hostWith(gpus: number, settings: Record<string, string> = {}): TestHost {
  const host = simulate("cpu");
  if (gpus > 0) addGpus(host, gpus);
  Object.assign(host.env, NVML_STAND_IN, settings);
  return host;
}

const holdersOf = ({ devices }: DeviceList) => devices.map(({ holders }) => holders.map(({ pid }) => pid));

async function wouldStop(host: TestHost, id: string, env = {}): Promise<number[]> {
  const { targets } = await host.json<{ targets: { pid: number }[] }>(`free ${id} --dry-run`, { env });
  return targets.map(({ pid }) => pid);
}

/** Starts a process by this name that has GPU 0 open. */
async function daemon(host: TestHost, name: string, env = {}): Promise<number> {
  const started = host.spawn(["bash", "-c", `exec 3<"$0"; exec -a ${name} cat`, `${host.root}/dev/nvidia3`], { env });
  started.type("up\n");
  await started.shows(/up/);
  return started.pid;
}

describe("MIG", () => {
  test("holders are those of the instances, and a job is given the instances", async () => {
    const host = hostWith(2, { STAND_IN_NVML_MIG: "2" });
    await daemon(host, "nvidia-persistenced");
    expect(await host.ls()).toMatchObject({
      warnings: [],
      devices: [{ state: "free", details: { partitioned: true, instances: 2 } }, { state: "free" }],
    });
    expect((await host.jobEnv("--chips 2")).CUDA_VISIBLE_DEVICES).toBe([10, 11, 1].map(uuidOf).join());

    const { pid } = await host.open("/dev/nvidia3");
    host.env.STAND_IN_NVML_PROCESSES = `C:11:${pid}:500`;
    expect(await wouldStop(host, "cuda:0")).toEqual([pid]);
    expectRefusal(await host.chipmux("run --devices cuda:0 --no-wait", ["true"]), 75, new RegExp(`${pid}`));
  });

  test("a scheduler's instance is all that is given, and its neighbours' processes are left alone", async () => {
    const host = hostWith(2, { STAND_IN_NVML_MIG: "3", CUDA_VISIBLE_DEVICES: uuidOf(11) });
    host.env.STAND_IN_NVML_PROCESSES = `C:10:${(await host.open("/dev/nvidia3")).pid}:500`;
    const env = await host.jobEnv("--chips all --no-wait");
    expect(env).toMatchObject({ CHIPMUX_DEVICES: "cuda:0", CUDA_VISIBLE_DEVICES: uuidOf(11) });
    expect(await wouldStop(host, "cuda:0")).toEqual([]);
  });

  test("a GPU with no instance is unusable", async () => {
    const { devices } = await hostWith(1, { STAND_IN_NVML_MIG: "0" }).ls();
    expect(devices).toMatchObject([{ state: "unusable", reason: expect.stringMatching(/no instance/) }]);
  });
});

test("when NVML cannot list processes, the GPU is not granted and no daemon is stopped", async () => {
  const host = hostWith(1, { STAND_IN_NVML_LIST: "999" });
  const pid = await daemon(host, "nvidia-persistenced");
  expect(await wouldStop(host, "cuda:0")).not.toContain(pid);
  expect((await host.chipmux("run --no-wait", ["echo", "granted"])).stdout).toBe("");
});

describe("MPS", () => {
  async function mpsHost() {
    const host = hostWith(2);
    host.tree.node("/tmp/nvidia-mps/control");
    const server = await daemon(host, "nvidia-cuda-mps-server");
    host.env.STAND_IN_NVML_PROCESSES = `C:0:${server}:28`;
    return { host, server };
  }

  test("the clients are the holders, and the server is not", async () => {
    const { host, server } = await mpsHost();
    // The daemon may have renumbered the GPUs.
    expect((await host.jobEnv("--devices cuda:0 --no-wait")).CUDA_VISIBLE_DEVICES).toBe(uuidOf(0));
    const { pid } = await host.open("/dev/nvidia3");
    host.env.STAND_IN_NVML_PROCESSES += ` M:0:${pid}:500 C:0:${pid}:500`;
    expect(holdersOf(await host.ls())).toEqual([[pid], []]);
    expect(await wouldStop(host, "cuda:0")).toEqual([pid]);
    // Where its clients cannot be listed, it may have some.
    expect(holdersOf(await host.ls({ env: { STAND_IN_NVML_PASCAL: "1" } }))[0]).toContain(server);
  });

  testWith(bubblewrap)("from another PID namespace, a server is told from a program by its size", async () => {
    const { host } = await mpsHost();
    host.env.STAND_IN_NVML_PROCESSES += ` C:1:${process.pid}:400`;
    const namespace = ["bwrap", "--dev-bind", "/", "/", "--unshare-pid", "--proc", "/proc"];
    const { stdout } = await host.spawn([...namespace, "chipmux", "ls", "--json"]).finish();
    expect(holdersOf(JSON.parse(stdout))).toEqual([[], [0]]);
  });

  test("an inherited number counts the daemon's GPUs, and is refused if they are not known", async () => {
    const { host } = await mpsHost();
    const as = { env: { CUDA_VISIBLE_DEVICES: "0" } };
    expectRefusal(await host.chipmux("run", ["true"], as), 2, /MPS daemon .* UUIDs/);
    const control = await daemon(host, "nvidia-cuda-mps-control", { CUDA_VISIBLE_DEVICES: "1" });
    host.tree.file("/tmp/nvidia-mps/nvidia-cuda-mps-control.pid", `${control}\n`);
    expect(await host.jobEnv("", as)).toMatchObject({ CHIPMUX_DEVICES: "cuda:1", CUDA_VISIBLE_DEVICES: uuidOf(1) });
  });
});

test("process records are read in the size that the driver writes them", async () => {
  const host = hostWith(1);
  const pids = (await Promise.all([1, 2, 3].map(() => host.open("/dev/nvidia3")))).map(({ pid }) => pid);
  host.env.STAND_IN_NVML_PROCESSES = pids.map((pid, index) => `C:0:${pid}:${100 + index}`).join(" ");
  const early = `${host.root}/home`;
  const flags = ["-DEARLY_R535", "-shared", "-fPIC", "-o", `${early}/libnvidia-ml.so.1`];
  execFileSync("c++", [...flags, "test/stand-ins/nvml.cpp"]);
  for (const env of [NVML_STAND_IN, { LD_LIBRARY_PATH: early }]) {
    const { devices } = await host.ls({ env });
    expect(devices[0]?.holders).toMatchObject(
      pids.map((pid, index) => ({ pid, memoryUsedBytes: (100 + index) * 2 ** 20 })),
    );
  }
  expect(await wouldStop(host, "cuda:0", { LD_LIBRARY_PATH: early })).toEqual(pids);
});

describe("WSL2", () => {
  function wslHost(): TestHost {
    const host = hostWith(0, { STAND_IN_NVML_WSL: "2" });
    host.tree.node("/dev/dxg");
    for (const address of ["c0:00.0", "c1:00.0"])
      host.tree.pciFunction({ address, vendorId: 0x1414, deviceId: 0x008e, classCode: 0x030200, driver: "dxgkrnl" });
    return host;
  }

  test("each GPU has a lease of its own, behind the one node", async () => {
    const host = wslHost();
    await host.occupy("");
    expect((await host.ls()).devices).toMatchObject([
      { pci: "0000:a0:00.0", state: "leased" },
      { pci: "0000:a1:00.0", state: "free" },
    ]);
    // Isolation cannot hide the first.
    const env = await host.jobEnv(bubblewrap.met ? "--no-wait --isolate" : "--no-wait");
    expect(env).toMatchObject({ CHIPMUX_DEVICES: "cuda:1", CUDA_VISIBLE_DEVICES: "1" });
    const { checks } = await host.json<Diagnosis>("doctor --skip storage --python /nowhere");
    expect(checks.find(({ id }) => id === "cuda.nodes")).toMatchObject({ summary: "This user can open cuda:0,cuda:1" });
  });

  test("a pid is believed only if it has the node open, and the listing says that others may be hidden", async () => {
    const host = wslHost();
    const { pid } = await host.open("/dev/dxg");
    host.env.STAND_IN_NVML_PROCESSES = `C:0:${process.pid}:1 C:1:${pid}:1`;
    const listing = await host.ls();
    expect(holdersOf(listing)).toEqual([[], [pid]]);
    expect(listing.holdersIncompleteReason).toMatch(/Windows/);
    expect(await wouldStop(host, "cuda:0 cuda:1")).toEqual([pid]);
  });

  test("a driver that lists no processes neither blocks a lease nor gets its job stopped as idle", async () => {
    const as = { env: { STAND_IN_NVML_LIST: "3" } };
    expect(await wslHost().chipmux("run --no-wait --require-use 0.1s", ["sleep", "0.5"], as)).toMatchObject({
      code: 0,
    });
  });

  test("another make of GPU is no fault", async () => {
    expect(await wslHost().ls({ env: { LD_LIBRARY_PATH: undefined } })).toMatchObject({ devices: [], warnings: [] });
  });
});

describe("gVisor", () => {
  function sandbox(): TestHost {
    const host = hostWith(3);
    rmSync(`${host.root}/sys/bus/pci`, { recursive: true });
    host.tree.attributes("/sys/devices/system/cpu", { online: "0-1", possible: "0-1", present: "0-1" });
    return host;
  }

  test("GPUs are found without sysfs, in PCI order, and each has a lease of its own", async () => {
    const host = sandbox();
    await host.occupy("--devices cuda:1");
    expect((await host.ls()).devices).toMatchObject([
      { pci: "0000:a0:00.0", nodes: ["/dev/nvidia3"], state: "free" },
      { pci: "0000:a1:00.0", nodes: ["/dev/nvidia2"], state: "leased" },
      { pci: "0000:a2:00.0", nodes: ["/dev/nvidia1"], state: "free" },
    ]);
    expect((await host.jobEnv("--chips 2 --no-wait")).CUDA_VISIBLE_DEVICES).toBe("0,2");
  });

  test("the host's pid makes a GPU busy, but names nobody in the sandbox", async () => {
    const host = sandbox();
    host.env.STAND_IN_NVML_PROCESSES = `C:0:${process.pid}:500`;
    expect((await host.ls()).devices[0]).toMatchObject({ state: "busy", holders: [{ pid: 0 }] });
    expect(await wouldStop(host, "cuda:0")).not.toContain(process.pid);
  });

  testWith(bubblewrap)("ids stay the same where the other GPUs are hidden", async () => {
    const inner = ["chipmux", "run", "printenv", "CHIPMUX_DEVICES", "CUDA_VISIBLE_DEVICES"];
    expect((await sandbox().chipmux("run --isolate --devices cuda:2", inner)).stdout).toBe("cuda:2\n0\n");
  });

  test("a function that is shown without its driver is still usable", async () => {
    const host = hostWith(1);
    rmSync(`${host.root}/sys/devices/pci0000:a0/0000:a0:00.0/driver`);
    expect(await host.states()).toEqual(["free"]);
  });
});
