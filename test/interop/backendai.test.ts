import { chmodSync, chownSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { resolve } from "node:path";
import { setTimeout } from "node:timers/promises";
import { beforeAll, describe, expect, onTestFailed, test } from "vitest";
import { packageVersion } from "../../src/common/package.js";
import { ADA } from "../support/abilities.js";
import { ARIES_STAND_IN } from "../support/extra-devices.js";
import { type As, installation, simulate, type TestHost } from "../support/host.js";
import { parseVariables } from "../support/process.js";
import { blocksOf, Reader } from "../support/reader.js";
import { connect, installBesideAgent, serveCommand } from "./backendai/driver.js";
import { KERNEL_IMAGE, startServices } from "./backendai/services.js";
import { offline, peer } from "./peers.js";
import { makeRealNodes, NODE_MAJOR } from "./podman.js";

const GIB = 2 ** 30;
/** Several times what the plugin takes to end a lease. Load can make a test that waits this long weaker, but not fail. */
const TIME_TO_RELEASE_MS = 1500;

let venv: string;
beforeAll(() => {
  venv = installBesideAgent(peer("backendai"), `${installation}/backendai`);
}, 300_000);

function startAgent(host: TestHost, { env }: As = {}) {
  const absentEngine = `unix://${host.root}/run/docker.sock`;
  const agent = host.spawn(offline(...serveCommand(venv, "allocator")), { env: { DOCKER_HOST: absentEngine, ...env } });
  onTestFailed(() => console.error(agent.stderr));
  const call = connect(agent.child);
  const create = (name: string, slots: Record<string, number>, pause = false) => call("create", { name, slots, pause });
  return { agent, call, create };
}

const leases = async (host: TestHost) => (await host.queue()).leases.map(({ devices }) => devices.join()).sort();
const leaseIds = async (host: TestHost) => (await host.queue()).leases.map(({ id }) => id);
const tpus = (count: number) => ({ "tpu.device": count });

test("the wheel's command needs no Node", async () => {
  const listing = simulate("v6e-8").spawn([`${venv}/bin/chipmux`, "ls", "--json"], { env: { PATH: "/nowhere" } });
  expect(JSON.parse((await listing.finish()).stdout).devices).toHaveLength(8);
});

test("the guide's commands install it, and its settings are those that the agent is tested with", async () => {
  const guide = "docs/guides/backendai.md";
  const reader = new Reader(guide, simulate("v6e-8").spawn(offline("bash")));
  await reader.type(`ln -s ${installation}/backendai/wheel dist-wheel
    ${peer("backendai")} -m venv --system-site-packages --without-pip agent; source agent/bin/activate`);
  await reader.toTheEnd();
  expect(await reader.type("command -v chipmux")).toContain("/agent/bin/chipmux");
  const order = blocksOf(guide)
    .find(({ language }) => language === "toml")
    ?.text.match(/allocation-order.*/)?.[0];
  expect(readFileSync("test/interop/backendai/agent.toml", "utf8").split("\n")).toContain(order);
});

test("the agent's own command finds the devices, reads our settings from etcd, and logs what the guide shows", async () => {
  const host = simulate("v6e-8");
  const besideServices = await startServices(host, { "plugins/accelerator/tpu/device_mask": "6,7" });
  const [script, config] = ["start_server.py", "agent.toml"].map((name) => resolve("test/interop/backendai", name));
  const command = [...besideServices, `${venv}/bin/python`, "-B", `${script}`, `--config=${config}`];
  // When it fails to start, it signals its whole process group.
  const agent = host.spawn(command, { detached: true });
  onTestFailed(() => console.error(agent.stderr));
  await expect.poll(() => agent.stderr, { timeout: 200_000 }).toMatch(/Started the agent service|initialization fail/);
  // Not stopped in good order: this early, one of its timers can lose its cancellation and outstay the agent's limit.
  expect(agent.stderr).toContain("Started the agent service");
  expect(agent.stderr).toContain("chipmux tpu: offering tpu:0,tpu:1,tpu:2,tpu:3,tpu:4,tpu:5 (TPU v6e)");
  expect(agent.stderr).toContain("cannot reach this host at 127.0.0.1; give the agent VBAR_CONTROL_SERVICE_URL=");
  expect(agent.stderr).toContain("chipmux ve: disabled: this host has no such device");
  expect(agent.stderr).toMatch(/Resource slots: .*'tpu.device': Decimal\('6'\)/);
});

test("a real kernel sees its devices and no others, keeps them across a restart, and frees them at its end", async () => {
  const host = simulate("mixed");
  const nodes = makeRealNodes(host);
  const besideServices = await startServices(host);
  const startServer = async () => {
    const agent = host.spawn([...besideServices, ...serveCommand(venv, "server")]);
    onTestFailed(() => console.error(agent.stderr));
    const call = connect(agent.child);
    return { agent, call, slots: await call("start") };
  };
  await host.occupy("--devices tpu:0");
  await host.occupy("--devices mblt:0");
  const first = await startServer();
  expect(first.slots).toMatchObject({ "tpu.device": 3, "ve.device": 2, "mblt.device": 1 });
  await first.call("create", { image: KERNEL_IMAGE, slots: { "tpu.device": 2, "ve.device": 1, "mblt.device": 1 } });
  const granted = ["mblt:1", "tpu:2", "tpu:3", "ve:0"];
  expect((await first.call("allocated")).sort()).toEqual(granted);

  const script = "id -u; env; ls $PYTHONPATH; find /dev -type c -exec stat -c 'node %Hr %Lr %n' {} +";
  const seen: string = await first.call("execute", { script });
  expect(seen).toMatch(/^1234$/m);
  expect(parseVariables(seen)).toMatchObject({
    TPU_VISIBLE_CHIPS: "0,1",
    VE_NODE_NUMBER: "0",
    QBRUNTIME_VISIBLE_DEVICES: "0",
    VBAR_CONTROL_SERVICE_URL: "127.0.0.1:8353",
  });
  expect(seen).toContain("sitecustomize.py");
  const visible = [...seen.matchAll(new RegExp(`^node ${NODE_MAJOR} (\\d+)`, "gm"))].map(([, n]) => nodes[Number(n)]);
  const { devices } = await host.ls();
  const own = devices.filter(({ id }) => granted.includes(id)).flatMap((device) => device.nodes);
  expect(new Set(visible)).toEqual(new Set([...own, "/dev/vfio/vfio"]));
  expect(await first.call("measure")).toMatchObject({
    node: expect.arrayContaining(["ve_power"]),
    kernel: expect.arrayContaining(["ve_power"]),
  });

  const before = await leaseIds(host);
  await first.call("stop");
  process.kill(await first.call("pid"), "SIGKILL");
  await first.agent.exited;
  expect(await host.chipmux("run --devices tpu:2 --no-wait", ["true"])).toMatchObject({ code: 75 });
  const second = await startServer();
  expect((await second.call("allocated")).sort()).toEqual(granted);
  await setTimeout(TIME_TO_RELEASE_MS);
  expect(await leaseIds(host)).toEqual(before);

  await second.call("destroy");
  await expect.poll(() => leases(host)).toEqual(["mblt:0", "tpu:0"]);
  expect(await second.call("allocated")).toEqual([]);
});

describe("the agent's loader and allocator", () => {
  test("find every kind of device, and give each to a kernel", async () => {
    const host = simulate("mixed");
    for (const node of ["aries0", "aries1"]) {
      chownSync(`${host.root}/dev/${node}`, 0, ADA);
      chmodSync(`${host.root}/dev/${node}`, 0o660);
    }
    const { call, create } = startAgent(host);
    const agent = { "advertised-rpc-addr": { host: "192.0.2.5", port: 6001 } };
    expect(await call("start", { agent })).toEqual({ "tpu.device": 4, "ve.device": 2, "mblt.device": 2 });
    const { devices } = await host.ls();
    const plugins = await call("describe");
    for (const kind of ["tpu", "ve", "mblt"]) {
      expect(plugins[kind]).toMatchObject({
        devices: devices
          .filter((device) => device.kind === kind)
          .map(({ pci, numaNode = null, memoryTotalBytes = 0 }, index) => ({
            device_id: String(index),
            hw_location: pci,
            numa_node: numaNode,
            memory_size: memoryTotalBytes,
          })),
        slotTypes: [[`${kind}.device`, "count"]],
        metadata: { slot_name: `${kind}.device` },
        version: packageVersion(),
        info: { [`${kind}_support`]: "true" },
        health: { status: "healthy" },
        groups: kind === "mblt" ? [ADA] : [],
      });
    }

    const first = await create("first", { "tpu.device": 2, "ve.device": 1, "mblt.device": 1 });
    expect(first.docker.tpu.Env).toContain("VBAR_CONTROL_SERVICE_URL=192.0.2.5:8353");
    await call("setenv", { VBAR_CONTROL_SERVICE_URL: "192.0.2.6:1" });
    const kernel = await create("second", { "tpu.device": 2, "ve.device": 1, "mblt.device": 1 });
    expect(kernel.devices.sort()).toEqual(["mblt:1", "tpu:2", "tpu:3", "ve:1"]);
    expect(kernel.resourceFile).toContain("TPU.DEVICE_SHARES=2:1,3:1\n");
    expect(kernel.resourceFile).toContain("TPU_GLOBAL_DEVICE_IDS=0:2,1:3\n");
    expect(kernel.attached[0]).toEqual({ device_id: "2", model_name: "TPU v5e", data: { mem: 16 * GIB } });

    const { tpu, ve, mblt } = kernel.docker;
    const node = (path: string, inside = path) => ({
      PathOnHost: host.root + path,
      PathInContainer: inside,
      CgroupPermissions: "rw",
    });
    const chips = devices.filter(({ id }) => ["tpu:2", "tpu:3"].includes(id)).flatMap(({ nodes }) => nodes);
    expect(tpu.HostConfig.Devices).toEqual([...chips, "/dev/vfio/vfio"].map((path) => node(path)));
    expect(tpu.HostConfig.Ulimits).toMatchObject([{ Name: "memlock" }]);
    expect(tpu.Env).toContain("TPU_VISIBLE_CHIPS=0,1");
    expect(tpu.Env).toContain("VBAR_CONTROL_SERVICE_URL=192.0.2.6:1");
    expect(ve.HostConfig.Mounts).toMatchObject([{ Target: "/var/opt/nec/ve/veos", ReadOnly: false }]);
    expect(ve.Env).toContain("VE_NODE_NUMBER=1");
    expect(mblt.HostConfig).toMatchObject({ Devices: [node("/dev/aries1", "/dev/aries0")], GroupAdd: [`${ADA}`] });
    expect(JSON.stringify(kernel.docker)).not.toMatch(/Privileged|CapAdd/);

    await call("replay", { survivors: ["second"] });
    expect((await call("allocated")).sort()).toEqual(kernel.devices);
    await expect.poll(() => leases(host)).toEqual(["mblt:1", "tpu:2,tpu:3", "ve:1"]);

    const measures = await call("measure", { containers: ["second"] });
    expect(Number(measures.node.ve_power.per_node.value)).toBeCloseTo(2 * 44.975);
    expect(measures.node.ve_temperature).toMatchObject({
      per_node: { value: "44" },
      per_device: { 0: { value: "43.75" }, 1: { value: "44" } },
    });
    expect(measures.container.ve_temperature.per_container).toEqual({ second: { value: "44", capacity: null } });
    expect(measures.node).not.toHaveProperty("ve_util");
  });

  test("report the memory and load of a kernel and of its processes", async () => {
    const host = simulate("aries");
    const { call, create } = startAgent(host, { env: ARIES_STAND_IN });
    await call("start");
    await create("kernel", { "mblt.device": 2 });
    await call("restore", { name: "kernel" });
    const [worker, stranger] = [await host.open("/dev/aries1"), await host.open("/dev/aries3")];
    host.tree.file("/dev/aries1", `process ${worker.pid} ${GIB} 2\n`, 0o666);
    host.tree.file("/dev/aries3", `process ${stranger.pid} ${2 * GIB} 4\n`, 0o666);
    const { node, container, process } = await call("measure", { containers: ["kernel"], pids: [worker.pid] });
    const memory = (used: number, of: number) => ({ value: `${used * GIB}`, capacity: `${of * GIB}` });
    expect(node.mblt_mem).toMatchObject({
      unit_hint: "bytes",
      per_node: memory(3, 64),
      per_device: { 3: memory(2, 16) },
    });
    expect(container.mblt_mem.per_container).toEqual({ kernel: memory(1, 32) });
    expect(container.mblt_util.per_container).toEqual({ kernel: { value: "25.00", capacity: "200" } });
    expect(process.mblt_mem.per_process).toEqual({ [worker.pid]: memory(1, 16) });
  });

  test("grant only valid shapes, and never a device that a local user has", async () => {
    const host = simulate("v6e-8");
    const { call, create } = startAgent(host);
    await call("start");
    for (const [count, refusal] of [
      [3, /^InvalidResourceArgument.*Ask for 1, 2, 4 or 8/],
      [0.5, /^InvalidResourceArgument.*whole number/],
      [16, /^InsufficientResource/],
    ] as const) {
      expect((await create("refused", tpus(count))).refusal).toMatch(refusal);
    }

    const local = await host.occupy("--devices tpu:1");
    expect(await call("slots")).toEqual(tpus(7));
    expect((await create("four", tpus(4))).devices).toEqual(["tpu:4", "tpu:5", "tpu:6", "tpu:7"]);
    expect(await call("slots")).toEqual(tpus(7));
    expect((await create("refused", tpus(4))).refusal).toMatch(/^InsufficientResource.*tpu:1 leased by/);
    expect(await host.chipmux("run --devices tpu:5 --no-wait", ["true"])).toMatchObject({ code: 75 });

    // The agent runs as this user, whose jobs could otherwise draw on the hold, and whose `release` ends every hold.
    await host.chipmux("hold --devices tpu:2,3");
    expect((await create("refused", tpus(2))).refusal).toBeDefined();
    await host.chipmux("release");
    const waiter = await host.enqueue("--devices tpu:0,1");
    expect((await create("two", tpus(2))).devices).toEqual(["tpu:2", "tpu:3"]);
    expect((await create("refused", tpus(1))).refusal).toMatch(/^InsufficientResource.*awaited/);
    expect(await call("slots")).toEqual(tpus(6));
    await Promise.all([local.finish(), waiter.finish()]);
    expect(await leases(host)).toEqual(["tpu:2,tpu:3", "tpu:4,tpu:5,tpu:6,tpu:7"]);

    // The manager sends the next kernel as soon as it hears that one has ended.
    await call("replay", { survivors: [] });
    expect((await create("whole", tpus(8))).devices).toHaveLength(8);
  });

  test("honour masks and the block list, and report unusable devices", async () => {
    const host = simulate("mixed");
    const { agent, call, create } = startAgent(host);
    const [, second] = (await host.ls()).devices.filter(({ kind }) => kind === "tpu");
    host.tree.file("/etc/chipmux/pool", "!mblt:0");
    const plugins = { tpu: { device_mask: ` TPU:0, ${second?.pci},2,,9\r\n` } };
    const blocked = { "block-compute-plugins": ["chipmux.backendai.ve"] };
    expect(await call("start", { plugins, agent: blocked })).toEqual({ "tpu.device": 1, "mblt.device": 1 });
    await agent.shows(/WARNING chipmux tpu: device_mask names no device here with \['9'\]/);
    expect((await create("kernel", { "tpu.device": 1, "mblt.device": 1 })).devices.sort()).toEqual(["mblt:1", "tpu:3"]);

    await call("start");
    for (const [minor, slots, status] of [
      [0, 1, "degraded"],
      [1, 0, "offline"],
    ] as const) {
      host.tree.attributes(`/sys/class/ve/ve${minor}`, { os_state: 1 });
      expect(await call("slots")).toMatchObject({ "ve.device": slots });
      expect((await call("describe")).ve.health).toMatchObject({ status, status_info: expect.stringMatching(/^ve:0/) });
    }
  });
});

describe("leases", () => {
  test("end after a rollback and after the last kernel, but not during a replay or a start", async () => {
    const host = simulate("v6e-8");
    const { call, create } = startAgent(host);
    await call("start");
    expect((await create("greedy", { ...tpus(8), cpu: 9999 })).refusal).toMatch(/^InsufficientResource.*cpu/);
    await expect.poll(() => leases(host)).toEqual([]);

    for (const outcome of ["refused by the engine", "failed"]) {
      await create("doomed", tpus(8), true);
      expect(await leases(host)).toHaveLength(1);
      await call("resume", { name: "doomed", outcome });
      await expect.poll(() => leases(host)).toEqual([]);
      expect(await call("allocated")).toEqual([]);
    }

    await create("running", tpus(4));
    await create("starting", tpus(2), true);
    const before = await leaseIds(host);
    await call("replay", { survivors: ["running"], pause: true });
    await setTimeout(TIME_TO_RELEASE_MS);
    await call("resume", { name: "replay" });
    await setTimeout(TIME_TO_RELEASE_MS);
    await call("resume", { name: "starting" });
    expect(await call("allocated")).toHaveLength(6);
    expect(await leaseIds(host)).toEqual(before);

    await call("replay", { survivors: [] });
    await expect.poll(() => leases(host)).toEqual([]);
    expect(readdirSync(`${host.root}/home`).filter((name) => name.startsWith("state"))).toEqual([]);
  });

  test("survive the agent, and are taken again if they have been lost", async () => {
    const host = simulate("v6e-8");
    const first = startAgent(host);
    await first.call("start");
    for (const name of ["kept", "lost", "ended"]) await first.create(name, tpus(2));
    const [kept, lost] = await leaseIds(host);
    process.kill(await first.call("pid"), "SIGKILL");
    await first.agent.exited;
    await host.chipmux(`cancel ${lost}`);
    const kernelsProcess = await host.open((await host.ls()).devices[2]?.nodes[0] as string, { uid: ADA });

    const { call } = startAgent(host);
    expect(await call("start")).toEqual(tpus(7));
    await call("restore", { name: "lost" });
    await expect.poll(async () => (await host.queue()).waiting).toHaveLength(1);
    expect(await leases(host)).toEqual(["tpu:0,tpu:1", "tpu:4,tpu:5"]);
    await call("restore", { name: "kept" });
    await call("measure");
    await kernelsProcess.finish();
    await expect.poll(() => leases(host)).toEqual(["tpu:0,tpu:1", "tpu:2,tpu:3"]);
    expect(await leaseIds(host)).toContain(kept);
    expect(await call("slots")).toEqual(tpus(8));
  });

  test("are refused where they could not be ended", async () => {
    const host = simulate("v6e-8");
    const { call, create } = startAgent(host, { env: { CHIPMUX_STATE_DIR: host.write("a-file", "") } });
    await call("start");
    expect((await create("kernel", tpus(1))).refusal).toMatch(/^ResourceError.*could not be recorded/);
    await expect.poll(() => host.states()).not.toContain("leased");
  });
});

describe("the plugin disables itself, and the agent goes on making other kernels", () => {
  const BROKEN_COMMANDS = [
    ["echo out of order >&2; exit 3", /ended with status 3 and no JSON: out of order/],
    ["exec sleep 600", /took more than \d s/],
    [`echo '{"schema": 2}'`, /answers in schema 2, but this plugin reads 1/],
  ] as const;

  test("at start", async () => {
    const host = simulate("v6e-8");
    const { agent, call, create } = startAgent(host);
    const expectDisabled = async (settings: object, reason: RegExp) => {
      expect(await call("start", settings)).toEqual({});
      await agent.shows(new RegExp(`ERROR chipmux tpu: disabled: .*${reason.source}`));
      const health = { status: "unavailable", status_info: expect.stringMatching(reason) };
      expect((await call("describe")).tpu).toMatchObject({ devices: [], slotTypes: [], health });
      expect(await create("plain", { cpu: 1 })).toMatchObject({ devices: [] });
      expect(await call("measure")).toEqual({ node: {}, container: {}, process: {} });
    };
    await expectDisabled({ resource: { "allocation-order": ["cpu", "mem"] } }, /add "tpu" to allocation-order/);
    await agent.shows(/INFO chipmux ve: disabled: this host has no such device/);
    await expectDisabled({ resource: { "allocation-mode": "auto-split" } }, /"auto-split" is unsupported/);
    await expectDisabled({ plugins: { tpu: { timeout: "soon" } } }, /timeout is 'soon'/);
    const manual = (devices: object) => ({
      resource: { "allocation-mode": "manual", allocations: { cpu: 1, mem: "1g", devices } },
    });
    await expectDisabled(manual({}), /give every agent a "tpu.device"/);
    expect(await call("start", manual(tpus(4)))).toEqual(tpus(4));

    const plugins = { tpu: { timeout: "1" }, ve: { timeout: "1" }, mblt: { timeout: "1" } };
    for (const [script, reason] of BROKEN_COMMANDS) {
      await call("setenv", { CHIPMUX_COMMAND: host.write("broken", `#!/bin/sh\n${script}\n`, 0o755) });
      await expectDisabled({ plugins }, reason);
    }
    rmSync(`${host.root}/home/broken`);
    await expectDisabled({}, /cannot be started/);
    expect(agent.stderr).not.toContain("Traceback");
  });

  test("later, until chipmux answers again", async () => {
    const host = simulate("v6e-8");
    const { agent, call, create } = startAgent(host);
    await call("start");
    await create("running", tpus(2));
    const [[script, reason]] = BROKEN_COMMANDS;
    await call("setenv", { CHIPMUX_COMMAND: host.write("broken", `#!/bin/sh\n${script}\n`, 0o755) });
    expect((await create("refused", tpus(2))).refusal).toMatch(reason);
    expect(await call("slots")).toEqual(tpus(2));
    expect(await create("plain", { cpu: 1 })).toMatchObject({ devices: [] });
    await call("replay", { survivors: [] });
    await agent.shows(/cannot update the leases/);

    await call("setenv", { CHIPMUX_COMMAND: "" });
    expect(await call("slots")).toEqual(tpus(8));
    await expect.poll(() => leases(host)).toEqual([]);
  });

  test.each([
    ["del stats.ProcessMeasurement", /cannot import name 'ProcessMeasurement'/],
    ["plugin.reset = abc.abstractmethod(lambda: 0); abc.update_abstractmethods(plugin)", /plugins to have reset/],
  ])("under an agent whose API has changed: %s", async (change, reason) => {
    const { agent, call } = startAgent(simulate("v6e-8"));
    expect(await call("discover_after", { change })).toEqual([]);
    await agent.shows(
      new RegExp(`ERROR chipmux tpu: disabled: this version of the agent is unsupported.*${reason.source}`),
    );
  });
});
