import { readFileSync } from "node:fs";
import { resolve } from "node:path";
import { describe, expect, test } from "vitest";
import type { Call } from "../../src/host/answers.js";
import type { DeviceList, Diagnosis } from "../../src/index.js";
import type { Capture } from "../../src/sim/capture-file.js";
import { ordinaryUser } from "../support/abilities.js";
import { ARIES_STAND_IN, addGpus, NVML_STAND_IN } from "../support/extra-devices.js";
import { type As, expectRefusal, simulate, type TestHost } from "../support/host.js";
import { isRunning } from "../support/process.js";

describe("capture", () => {
  const comparable = ({ devices, slice }: DeviceList) => ({ devices, slice });

  test.each(["7x", "v4-32", "ve", "regulus", "mixed", "broken"])("a replay of %s lists the same", async (profile) => {
    const host = simulate(profile);
    const as = ordinaryUser;
    await host.chipmux("capture host.json", [], as);
    expect(comparable(await host.json("sim host.json", as))).toEqual(comparable(await host.ls(as)));
  });

  test("keeps the holders, but nothing private, and a replay cannot signal them", async () => {
    const host = simulate("mixed");
    host.tree.file("/etc/tpu/tpu-env", "ACCELERATOR_TYPE: 'v5e-4'\nCONSUMER_PROJECT_ID: 'secret'\nsecret\n");
    host.tree.attributes("/sys/class/ve/ve0", { serial: "secret" });
    const shell = host.write("secret folder/sh", readFileSync("/bin/sh"), 0o755);
    const holder = host.spawn([shell, "-c", 'exec 3<"$0"; echo opened; read secret', `${host.root}/dev/vfio/2`]);
    await holder.shows(/opened/);
    await host.occupy("--kind ve --note secret");
    await host.chipmux("capture", [], { env: { TPU_WORKER_HOSTNAMES: "secret" } });
    expect(readFileSync(`${host.root}/home/chipmux-capture.json`, "utf8")).not.toMatch(/secret|\/home/);

    const { devices } = await host.json<DeviceList>("sim chipmux-capture.json");
    expect(devices[1]).toMatchObject({ state: "busy", holders: [{ pid: holder.pid, command: "sh" }] });
    expectRefusal(
      await host.chipmux("sim chipmux-capture.json", "chipmux free tpu:1 --yes".split(" ")),
      2,
      /part of a capture/,
    );
    expect(isRunning(holder.pid)).toBe(true);
    expectRefusal(await host.chipmux("capture"), 1, /exists already/);
  });

  test.each([1, 2])("a capture in version %i opens whole", async (version) => {
    const path = resolve(`test/fixtures/capture-${version}.json`);
    const { listing } = JSON.parse(readFileSync(path, "utf8"));
    expect(comparable(await simulate("cpu").json(`sim ${path}`))).toMatchObject({
      slice: listing.slice,
      devices: listing.devices.map(({ holders, details: _, ...rest }: DeviceList["devices"][0]) => ({
        ...rest,
        holders: holders.map(({ pid }) => ({ pid })),
      })),
    });
  });

  const file = { type: "file", text: "x" };
  test.each([
    [{ "/../escape": file }, /not a path/],
    [{ "/run/bin/chipmux": file }, /not a path/],
    [{ "/sys": { type: "link", target: "/etc" } }, /leads out/],
    [{ "/sys/a": { type: "link", target: "../../.." } }, /leads out/],
    [{ "/proc/1/fd/3": { type: "link", target: "/etc" }, "/a": { type: "link", target: "proc/1/fd/3" } }, /leads out/],
    [{ "/a": { type: "link", target: "run" }, "/a/bin/chipmux": file }, /beneath a file or a link/],
  ])("a hostile capture is refused: %j", async (entries, message) => {
    const host = simulate("cpu");
    host.write(
      "bad.json",
      JSON.stringify({ format: "chipmux-capture", version: 1, chipmux: "0", entries, listing: {} }),
    );
    expectRefusal(await host.chipmux("sim bad.json"), 1, message);
  });
});

describe("drivers' answers", () => {
  /** All but what a capture masks, and the holders' ages. */
  const unmasked = ({ devices }: DeviceList) =>
    devices.map(({ holders, details, ...device }) => ({
      ...device,
      details: { ...details, uuid: typeof details?.uuid },
      holders: holders.map(({ pid, memoryUsedBytes, idle }) => ({ pid, memoryUsedBytes, idle })),
    }));

  /** Captures the host with its stand-ins, and gives what runs a command on the replay, without them. */
  async function expectSameReplay(host: TestHost, live: As, env = {}): Promise<{ replay: As; text: string }> {
    // One after the other, or each might see the other with an NPU's node open.
    const listing = await host.ls(live);
    await host.chipmux("capture host.json", [], live);
    const replay = { env: { ...env, CHIPMUX_ROOT: (await host.json("sim host.json --dir replay")).root } };
    const replayed = await host.ls(replay);
    expect(unmasked(replayed)).toEqual(unmasked(listing));
    expect(replayed.warnings).toEqual(listing.warnings);
    return { replay, text: readFileSync(`${host.root}/home/host.json`, "utf8") };
  }

  function gpuHost(count: number): TestHost {
    const host = simulate("cpu");
    addGpus(host, count);
    return host;
  }

  test("GPUs replay with their readings, MIG instances and holders, under UUIDs that are masked alike", async () => {
    const host = gpuHost(3);
    const [first, second] = await Promise.all([host.open("/dev/nvidia3"), host.open("/dev/nvidia3")]);
    const processes = `C:11:${first.pid}:500 C:11:${second.pid}:600`;
    const env = { ...NVML_STAND_IN, STAND_IN_NVML_MIG: "2", STAND_IN_NVML_PROCESSES: processes };
    const { replay, text } = await expectSameReplay(host, { env });
    expect(text).not.toMatch(/abcdef/i);

    const { devices }: DeviceList = JSON.parse(text).listing;
    expect(devices[0]).toMatchObject({ state: "busy", details: { instances: 2 }, readings: { powerWatts: 123.5 } });
    expect((await host.jobEnv("--chips 2", replay)).CUDA_VISIBLE_DEVICES).toBe(
      `${devices[1]?.details?.uuid},${devices[2]?.details?.uuid}`,
    );
    expect(devices[1]?.details?.uuid).not.toBe(devices[2]?.details?.uuid);
    expect((await host.chipmux("who", [], replay)).stdout).toMatch(new RegExp(`cuda:0 +${second.pid} `));
    const { checks } = await host.json<Diagnosis>("doctor --only cuda", replay);
    expect(checks.find(({ id }) => id === "cuda.driver")?.summary).toBe("A driver is bound to 3 GPUs");
  });

  test("a driver that does not match its library replays so, whatever NVML the replaying machine has", async () => {
    const host = gpuHost(1);
    const live = { env: { ...NVML_STAND_IN, STAND_IN_NVML_INIT: "18" } };
    const { replay } = await expectSameReplay(host, live, NVML_STAND_IN);
    expect((await host.chipmux("doctor --only cuda", [], replay)).stdout).toMatch(/versions differ.*Restart the host/s);
  });

  test("an MPS server is still no holder, and a job on a host without sysfs still gets its GPU", async () => {
    const host = gpuHost(0);
    host.tree.node("/dev/nvidia3");
    host.tree.node("/tmp/nvidia-mps/control");
    host.tree.attributes("/sys/devices/system/cpu", { possible: "0-1" });
    const script = 'exec 3<"$0"; exec -a nvidia-cuda-mps-server cat';
    const server = host.spawn(["bash", "-c", script, `${host.root}/dev/nvidia3`]);
    server.type("up\n");
    await server.shows(/up/);
    const env = { ...NVML_STAND_IN, STAND_IN_NVML_PROCESSES: `C:0:${server.pid}:500` };
    const { replay } = await expectSameReplay(host, { env });
    expect((await host.jobEnv("--no-wait", replay)).CUDA_VISIBLE_DEVICES).toMatch(/^GPU-/);
  });

  test("ARIES chips replay with their readings and holders, and without the process that asked", async () => {
    const host = simulate("aries");
    const { pid } = await host.open("/dev/aries0");
    host.tree.file("/dev/aries0", `temperature 49\npower 7870\nprocess ${pid} 4096 2`, 0o666);
    const { replay } = await expectSameReplay(host, { env: ARIES_STAND_IN });
    expect((await host.chipmux("ls", [], replay)).stdout).toMatch(/mblt:0 .* 25% .*49°C.* busy/);
    expect((await host.jobEnv("--no-wait", replay)).CHIPMUX_DEVICES).toBe("mblt:1");
  });

  test("so does an outside vendor, less its serial numbers, and a call that cannot be recorded is named", async () => {
    const host = simulate("cpu");
    host.tree.attributes("/sys/abacus", { serial: "SN-secret" });
    const plugin = host.write(
      "abacus.mjs",
      `const libc = (host, ...call) => host.library("libc.so.6").call(...call);
      export default { apiVersion: 1, kind: "abacus",
        async discover(host) {
          const [name, serial] = [Buffer.alloc(32), host.read("/sys/abacus/serial")];
          await libc(host, "int snprintf(void *, size_t, const char *, const char *)", name, 32, "%s", serial);
          await libc(host, "int rand_r(_Inout_ unsigned *)", [1]).catch(() => {});
          const handle = await libc(host, "int rand()");
          const details = { agrees: name.toString("utf8", 0, name.indexOf(0)) === serial };
          return [{ model: "Abacus", nodes: [], lockFile: "/sys/abacus/serial", details, handle }];
        },
        attach: async (host, { devices: [{ handle }] }) =>
          ({ env: { BEADS: String(await libc(host, "int abs(int)", -handle)) } }) };`,
    );
    const env = { CHIPMUX_PLUGINS: plugin };
    const { replay, text } = await expectSameReplay(host, { env }, env);
    expect(text).not.toMatch(/secret/);
    // Each look at a live host gets another handle. `attach` was asked about the one that a replay gets.
    const { result } = JSON.parse(text).answers.libraries["libc.so.6"].find((call: Call) => call.function === "rand");
    expect((await host.jobEnv("", replay)).BEADS).toBe(String(result));
    expect((await host.chipmux("capture -", [], { env })).stderr).toMatch(/no answer to rand_r, because it takes an/);
  });

  describe("from a stranger", () => {
    /** The sample of version 2 with a change, on a machine that has an NVML of its own. */
    async function listTampered(host: TestHost, tamper: (capture: Capture) => void): Promise<DeviceList> {
      const capture = JSON.parse(readFileSync("test/fixtures/capture-2.json", "utf8"));
      tamper(capture);
      return host.json(`sim ${host.write("bad.json", JSON.stringify(capture))}`, { env: NVML_STAND_IN });
    }
    const gpuOf = ({ devices }: DeviceList) => devices.find(({ id }) => id === "cuda:1");

    test("never write outside a buffer", async () => {
      const listing = await listTampered(simulate("cpu"), ({ answers }) => {
        for (const call of answers.libraries["libnvidia-ml.so.1"] ?? [])
          if (call.wrote) call.wrote = { 1: { 7: "ab" } };
      });
      expect(gpuOf(listing)?.reason).toMatch(/does not fit/);
    });

    test("never load a library, even where there are none", async () => {
      const listing = await listTampered(simulate("cpu"), (capture) => {
        Object.assign(capture, { version: 1, answers: undefined });
        capture.entries["/sys/chipmux-answers.json"] = { type: "file", text: "planted" };
      });
      expect(gpuOf(listing)?.reason).toMatch(/cannot be loaded/);
    });

    test("never name a live process", async () => {
      const pid = Buffer.from(Uint32Array.of(process.pid).buffer).toString("latin1");
      const listing = await listTampered(simulate("cpu"), ({ answers, entries }) => {
        for (const path of Object.keys(entries)) if (path.startsWith("/proc/")) delete entries[path];
        for (const call of answers.libraries["libnvidia-ml.so.1"] ?? []) {
          if (call.function.includes("GetComputeRunning")) call.wrote = { 1: { 0: "\x01" }, 2: { 0: pid } };
        }
      });
      expect(gpuOf(listing)?.holders).toMatchObject([{ pid: 0 }]);
    });

    test.each([1, 2])("never name one in a driver's file either, in format %i", async (version) => {
      const host = simulate("ve");
      const capture: Capture = JSON.parse((await host.chipmux("capture -")).stdout);
      const tasks = Object.keys(capture.entries).filter((path) => path.endsWith("/task_id_all"));
      for (const path of tasks) capture.entries[path] = { type: "file", text: `${process.pid}\n` };
      const forged = host.write(
        "bad.json",
        JSON.stringify(version === 1 ? { ...capture, version, answers: undefined } : capture),
      );
      const { devices } = await host.json<DeviceList>(`sim ${forged}`);
      expect(devices[0]?.holders).toMatchObject([{ pid: 0 }]);
    });
  });
});
