import { readFileSync } from "node:fs";
import { describe, expect, test } from "vitest";
import { CHIPMUX, installation, simulate } from "../support/host.js";
import { offline } from "./peers.js";
import { VEDA_ENVIRONMENT, vedaPackages } from "./veda-host.js";
import {
  KERNELS,
  like,
  logOf,
  node,
  OTHER_USER,
  onCard,
  outputOf,
  PRELUDE,
  run,
  STAND_IN,
  shown,
} from "./veda-scripts.js";

describe("opening", () => {
  test("each card is the leased one, has its context on another thread, and can be opened again", async () => {
    const host = simulate("ve");
    const script = `for (const id of [0, "ve:2", "ve:3", "ve:2"]) { const ve = new Accelerator(id); show(ve.arange(4).sum()); ve.dispose() }
      new Accelerator("ve:1").ones([9]).exp();`;
    expect(await outputOf(script, { host, env: { VE_NODE_NUMBER: "1", VEDA_VISIBLE_DEVICES: "3,2,1,0" } })).toEqual([
      6, 6, 6, 6,
    ]);
    const events = [0, 2, 3, 2, 1].flatMap((slot) =>
      ["started", "ended"].map((event) => `${event} node ${slot} on another thread\n`),
    );
    expect(readFileSync(logOf(host), "utf8")).toBe(events.join(""));
  });

  test("cards count within a scheduler's list, and no other is opened", async () => {
    const script = `const ve = new Accelerator(0); show([ve.id, ve.ones([3]).sum()]); show(await failure(() => new Accelerator("ve:0")));`;
    expect(await outputOf(script, { env: { _VENODELIST: "2" } })).toEqual([
      ["ve:2", 3],
      like(/^OUTSIDE_POOL.*_VENODELIST/),
    ]);
  });

  test("under a lease, cards count within it", async () => {
    const host = simulate("ve");
    const script = "const ve = new Accelerator(1); show([ve.id, ve.ones([3]).sum()]);";
    expect(shown(await run([...CHIPMUX, "run", "--devices", "ve:0,ve:2", "--", ...node(script)], { host }))).toEqual([
      ["ve:2", 3],
    ]);
    // AVEO counts the entries of _VENODELIST.
    expect(readFileSync(logOf(host), "utf8")).toMatch(/^started node 1 /);
  });

  test("a worker can open a card, but not one that another thread has", async () => {
    const inWorker = `${PRELUDE} const { parentPort } = await import("node:worker_threads");
      parentPort.postMessage([await failure(() => new Accelerator("ve:0")), new Accelerator("ve:1").ones([5]).sum().item()]);`;
    const script = `const { Worker } = await import("node:worker_threads");
      const worker = new Worker(${JSON.stringify(`(async () => { ${inWorker} })()`)}, { eval: true, execArgv: [] }).on("message", show);
      await new Promise((resolve) => worker.on("exit", resolve));
      show([ve.ones([1]), new Accelerator("ve:1").ones([1])]);`;
    expect(await onCard(script)).toEqual([
      [like(/^DEVICES_BUSY.*context already/), 5],
      [[1], [1]],
    ]);
  });

  const inBusyWorker = (id: string, step = "x.add_(1)") => {
    const code = `${PRELUDE} const { parentPort } = await import("node:worker_threads");
      const x = new Accelerator("${id}").ones([1000]);
      for (parentPort.postMessage(x.sum().item()); ; ) ${step};`;
    return `const worker = new (await import("node:worker_threads")).Worker(${JSON.stringify(`(async () => { ${code} })()`)}, { eval: true, execArgv: [] });
      show(await new Promise((resolve) => worker.once("message", resolve)));`;
  };

  test("a terminated worker leaves its card free", async () => {
    const host = simulate("ve");
    const script = `for (const _ of [1, 2]) { ${inBusyWorker("ve:1")} await worker.terminate() }
      show(new Accelerator("ve:1").ones([3]).sum());`;
    expect(await outputOf(script, { host })).toEqual([1000, 1000, 3]);
    expect(
      readFileSync(logOf(host), "utf8")
        .match(/^(started|ended)/gm)
        ?.join(),
    ).toBe(Array(3).fill("started,ended").join());
  });

  test.each(["x.add_(1)", "await new Promise((resolve) => setTimeout(resolve, 9999))"])(
    "the process can exit while a worker with a card does %s",
    async (step) => expect(await onCard(`${inBusyWorker("ve:1", step)} process.exit(0)`)).toEqual([1000]),
  );

  const TWICE = `for (const _ of [1, 2]) show(await failure(() => new Accelerator("ve:0")));`;

  test("VEDA's own error for a host with no card comes back typed", async () => {
    const [cards, empty] = [simulate("ve"), simulate("cpu")];
    const env = { CHIPMUX_VEDA_PATH: ` ${vedaPackages()} : ${STAND_IN}/libveo.so.1:` };
    const outcome = await empty.chipmux("sim cpu --mount", ["env", `CHIPMUX_ROOT=${cards.root}`, ...node(TWICE)], {
      env,
    });
    expect(shown(outcome)).toEqual(Array(2).fill(like(/^DEVICE_UNUSABLE.*VEDA_ERROR_UNKNOWN_VEDA_ARCHITECTURE/)));
  });

  test.each([
    [
      "udev cannot find the card",
      { SYSTEMD_DEVICE_VERIFY_SYSFS: "1" },
      /VEDA_ERROR_INITIALIZING_DEVICE/,
      /among the 0 devices/,
    ],
    ["no process starts on it", { VEO_STAND_IN_OFFLINE: "1" }, /CANNOT_CREATE_CONTEXT.*VEOS/, /CANNOT_CREATE_CONTEXT/],
  ])("it is unusable if %s", async (_, env, first, second) => {
    const errors = await outputOf(TWICE, { env });
    expect(errors).toEqual([like(first), like(second)]);
    expect(errors).toEqual(Array(2).fill(like(/^DEVICE_UNUSABLE/)));
  });

  test("what is missing is named, then a card's bad health, and then that it is simulated", async () => {
    const host = simulate("ve");
    host.tree.attributes("/sys/class/ve/ve1", { os_state: 1 });
    const script = `for (const id of ["ve:0", "ve:1"]) show(await failure(() => new Accelerator(id)));`;
    const errorsWith = async (env: Record<string, string>) =>
      shown(await host.spawn(offline(...node(script)), { env }).finish());
    const [wheels, aveo] = [{ VIRTUAL_ENV: VEDA_ENVIRONMENT }, { LD_LIBRARY_PATH: STAND_IN }];
    const both = (pattern: RegExp) => Array(2).fill(like(pattern));
    expect(await errorsWith(wheels)).toEqual(
      both(/^NO_DRIVER.* but libveo.so.1 could not be found \| Install NEC's AVEO/),
    );
    expect(await errorsWith(aveo)).toEqual(both(/^NO_DRIVER.*libveda.so.2.* \| Run `pip install veda-tensors`/));
    expect(await errorsWith({ CHIPMUX_VEDA_PATH: "/nowhere" })).toEqual(
      both(/^NO_DRIVER.*"\/nowhere", which does not exist/),
    );
    expect(await errorsWith({ ...wheels, ...aveo })).toEqual([
      like(/^DEVICE_UNUSABLE.*offline/),
      like(/^DEVICE_UNUSABLE.*simulated/),
    ]);
  });

  test("VEDA's log stays off stdout, and goes to stderr if it is asked for", async () => {
    const script = `${OTHER_USER} const ve = new Accelerator("ve:0"); show(ve.ones([2]).sum());
      // A refused call logs an error.
      show(library.func("int veda_tensors_unary_t(void *, void *, void *, int)")(null, null, null, 0));`;
    const [quiet, traced] = [await run(node(script)), await run(node(script), { env: { TUNGL_LOG: "TRACE" } })];
    expect([shown(quiet), shown(traced)]).toEqual(Array(2).fill([2, 9]));
    expect([quiet.stderr, traced.stderr]).toEqual(["", like(/vedaCtxCreate.*Missing tensor/s)]);
  });
});

describe("memory", () => {
  const MIB = 2 ** 20;
  const env = { VEO_STAND_IN_BYTES: String(10 * MIB) };

  test("the figures follow tensors, those that are only collected too", async () => {
    const script = `const x = ve.zeros([${MIB}], { dtype: "uint8" });
      show(await ve.memory());
      x.dispose();
      (() => { for (let count = 0; count < 100; count++) ve.ones([100]) })();
      while ((await ve.memory()).allocatedBytes > 0) gc();
      show((await ve.memory()).reservedBytes > ${MIB});`;
    expect(await onCard(script)).toEqual([
      { totalBytes: 48 * 1024 * MIB, allocatedBytes: MIB, reservedBytes: MIB + 256 },
      true,
    ]);
  });

  test("a failed allocation is an error in what depends on it, and nothing else is lost", async () => {
    const script = `const kept = ve.tensor([1, 2]);
      const big = ve.ones([${3 * MIB}]);
      show(await failure(() => big.sum().add(kept).data()));
      await ve.synchronize();
      ve.tensor(new Uint8Array(${12 * MIB}));
      show(await failure(() => ve.synchronize()));
      await ve.synchronize();
      // Each fits only once the one before is given back.
      show([kept, ...[7, 8, 9].map((size) => scope(() => ve.ones([size * ${MIB}], { dtype: "bool" }).select(0, -1).item()))]);
      show(await failure(() => ve.zeros([2 ** 36])));`;
    const noRoom = like(/^OUT_OF_MEMORY \| ve:0 has no room for \d+ more bytes/);
    expect(await onCard(script, { env })).toEqual([
      noRoom,
      noRoom,
      [[1, 2], true, true, true],
      like(/^OUT_OF_MEMORY.*at once/),
    ]);
  });

  test("a write in place that finds no room is reported by the next use, and loses nothing", async () => {
    const script = `const x = ve.ones([2, ${0.75 * MIB}]);
      const writes = [() => x.add_(1), () => x.add_(1).mul_(3), () => x.t().mul_(2), () => x.select(0, 1).copy_(x.neg().select(0, 0))];
      for (const write of writes) {
        write();
        show([await failure(() => x.select(0, 0).select(0, 0).item()), x.sum()]);
      }
      x.add_(1);
      show([await failure(() => ve.synchronize()), x.sum()]);
      show([await failure(() => x.resize_(${2 * MIB})), x.sum()]);
      await ve.synchronize();`;
    expect(await onCard(script, { env })).toEqual(Array(6).fill([like(/^OUT_OF_MEMORY/), 1.5 * MIB]));
  });

  test("tensors are given back with their Accelerator, and when a loop that never yields drops them", async () => {
    const script = `const other = new Accelerator("ve:0"), held = other.ones([1000]);
      other.dispose();
      show([(await ve.memory()).allocatedBytes, held.disposed]);
      for (let count = 0; count < 200; count++) ve.ones([${MIB}]);
      await ve.synchronize();`;
    expect(await onCard(script, { env: { VEO_STAND_IN_BYTES: String(400 * MIB) } })).toEqual([[0, true]]);
  });
});

describe("faults", () => {
  const CONTEXT = `${OTHER_USER}
    const [out, scratch] = [new BigUint64Array(1), new Float32Array(8)];
    const made = (result) => (result === 0 ? out[0] : process.exit(1));
    veda.vedaInit(0);
    const context = made(veda.vedaCtxCreate(out, 0, 0)), handle = made(veda.veda_tensors_get_handle_by_ctx(out, context));
    const allocate = (bytes) => made(veda.vedaMemAllocAsync(out, bytes, 0));
    const add = (x, countOfSecond, dtype) => veda.veda_tensors_ll_unary_tt(handle, x, x, x, 6, 6, countOfSecond, 12, dtype);`;

  test.each([
    ["a copy to an allocation that has failed", "veda.vedaMemcpyHtoDAsync(allocate(2 ** 35), scratch, 4, 0)"],
    ["an empty copy", "veda.vedaMemcpyDtoHAsync(scratch, allocate(0), 0, 0)"],
    [
      "a blocking call after a fault",
      `add(allocate(32), 3, 8); library.func("int vedaMemAlloc(void *, size_t)")(out, 4)`,
    ],
  ])("without the driver, %s aborts the process", async (_, script) => {
    expect((await run(["sh", "-c", 'ulimit -c 0; exec "$@"', "sh", ...node(CONTEXT + script)])).code).toBe(128 + 6);
  });

  test.each([
    ["a bad broadcast", "add(allocate(32), 3, 8)"],
    ["a dtype with no kernel", "add(allocate(96), 6, 11)"],
  ])("without the driver, %s kills the card's process", async (_, call) => {
    const { stdout } = await run(node(`${CONTEXT} show([${call}, veda.vedaStreamSynchronize(0)])`));
    expect(stdout).toMatch(/^\[ERROR\] the card's process has died.*\n\[0,36\]\n$/);
  });

  test("with the driver, each of those is bridged or refused, and the card goes on", async () => {
    const script = `const [x, none] = [ve.arange(6).view(2, 3), ve.tensor(new Float32Array())];
      show([x.add(ve.tensor([10, 20, 30])), none, none.add(1).to(new Accelerator("cpu:0")).to(ve), [...await none.data()]]);
      for (const action of [() => x.add(ve.ones([2])), () => x.matmul(x.t()), () => x.to("float16"), () => x.floorDivide(x).data(),
        () => x.asStrided([2, 2], [1, 1]).fill_(0)]) show(await failure(action));
      show(x.sum());`;
    expect(await onCard(script)).toEqual([
      [
        [
          [10, 21, 32],
          [13, 24, 35],
        ],
        [],
        [],
        [],
      ],
      like(/^SHAPE_MISMATCH/),
      like(/^UNSUPPORTED \| matmul: veda-tensors has no kernel for matmul/),
      like(/^UNSUPPORTED.*float16/),
      like(/^COMPUTE_FAILED.*division by zero/),
      like(/^UNSUPPORTED.*overlap/),
      15,
    ]);
  });

  test("a lost card is reported by every call, gives up its lease, and leaves the others working", async () => {
    const script = `const other = new Accelerator("ve:1"), x = ve.ones([4]);
      const kernels = await ve.loadModule("${KERNELS}"), crash = await kernels.kernel("crash", []);
      crash.launch();
      const reads = [x.data(), x.data(), ve.synchronize()].map((read) => failure(() => read));
      const later = [() => { for (;;) ve.ones([5000]).dispose() }, () => x.dataSync(), () => x.data(), () => x.exp(),
        () => ve.tensor([1, 2]), () => ve.memory(), () => crash.call(), () => ve.loadModule("${KERNELS}")].map(failure);
      for (const each of [x, kernels, ve]) each.dispose();
      show([...await Promise.all([...reads, ...later]), await failure(() => new Accelerator("ve:0"))]);
      const { listDevices } = await import("${installation}/dist/index.js");
      show([(await listDevices()).devices[0].state, other.ones([2]).sum()]);`;
    const outcome = await run(node(`const ve = new Accelerator("ve:0"); ${script}`));
    expect(shown(outcome)).toEqual([
      Array(12).fill(like(/^DEVICE_LOST.*ve:0 was lost.*VEO_COMMAND_ERROR/)),
      ["free", 2],
    ]);
    expect(outcome.stderr).toContain("the card's process has died");
  });

  test("a card is lost, and no more, if whoever started VEDA ends it", async () => {
    const script = `${OTHER_USER} veda.vedaInit(0);
      const x = new Accelerator("ve:0").tensor([1, 2]);
      await x.data();
      veda.vedaExit();
      show(await failure(() => x.exp().data()));`;
    expect(await outputOf(script)).toEqual([like(/^DEVICE_LOST.*NOT_INITIALIZED/)]);
  });
});
