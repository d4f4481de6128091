import { readdirSync } from "node:fs";
import { describe, expect, test, vi } from "vitest";
import * as chipmux from "../../src/index.js";
import { ChipmuxError, lease, listDevices, listQueue, run } from "../../src/index.js";
import { installation, simulate } from "../support/host.js";

test("the exports are exactly those that we mean to keep", () => {
  expect(Object.keys(chipmux).sort()).toEqual([
    "Accelerator",
    "ChipmuxError",
    "Mesh",
    "Model",
    "PinnedMemory",
    "Tensor",
    "VENDOR_API_VERSION",
    "callOnSlice",
    "cat",
    "diagnose",
    "diagnoseSlices",
    "einsum",
    "grad",
    "jit",
    "lease",
    "listDevices",
    "listJobs",
    "listQueue",
    "listSlices",
    "loadSafetensors",
    "readSafetensorsMetadata",
    "readUsage",
    "reserveSlice",
    "run",
    "runOnSlice",
    "saveSafetensors",
    "scope",
    "stack",
    "valueAndGrad",
    "where",
  ]);
});

test("listDevices gives what ls --json prints", async () => {
  const host = simulate("mixed");
  const stable = ({ holdersComplete: _, holdersIncompleteReason: _reason, ...rest }: chipmux.DeviceList) => rest;
  expect(stable(await listDevices({ env: host.env }))).toStrictEqual(stable(await host.ls()));
});

describe("lease", () => {
  test("excludes others until it is disposed, and gives a child's whole environment", async () => {
    const host = simulate("v5e-4");
    {
      await using held = await lease({ chips: 2, env: { ...host.env, TPU_VISIBLE_DEVICES: "3" } });
      expect(held).toMatchObject({ devices: ["tpu:0", "tpu:1"], unset: ["TPU_VISIBLE_DEVICES"] });
      expect(held.env).toMatchObject({ PATH: host.env.PATH, TPU_VISIBLE_CHIPS: "2,3" });
      expect(held.env).not.toHaveProperty("TPU_VISIBLE_DEVICES");
      expect(await host.states()).toEqual(["leased", "leased", "free", "free"]);
      expect((await listQueue({ env: host.env })).leases).toMatchObject([
        { id: held.id, type: "library", pid: process.pid },
      ]);
    }
    expect(await host.states()).not.toContain("leased");
  });

  test("calls in one process take turns, in order, and leak no descriptor", async () => {
    const { env } = simulate("v5e-1");
    const takeTurns = async () => {
      const order: number[] = [];
      const turn = async (n: number) => {
        const held = await lease({ env });
        order.push(n);
        await held.release();
        held.dispose();
      };
      await Promise.all([0, 1, 2, 3, 4].map(turn));
      return order;
    };
    expect(await takeTurns()).toEqual([0, 1, 2, 3, 4]);
    const before = readdirSync("/proc/self/fd").length;
    await takeTurns();
    await expect.poll(() => readdirSync("/proc/self/fd").length).toBeLessThanOrEqual(before);
  });

  test("a wait reports its position and can be aborted", async () => {
    const host = simulate("v5e-1");
    await host.occupy("");
    const controller = new AbortController();
    const onWait = vi.fn(() => controller.abort());
    await expect(lease({ env: host.env, onWait, signal: controller.signal })).rejects.toMatchObject({
      code: "ABORTED",
    });
    expect(onWait).toHaveBeenCalledWith(expect.objectContaining({ position: 1 }));
    expect((await host.queue()).waiting).toEqual([]);
    await expect(lease({ env: host.env, wait: false })).rejects.toMatchObject({ code: "DEVICES_BUSY", exitCode: 75 });
  });

  test.each([
    [{ chips: 3 }, "INVALID_SHAPE"],
    [{ chip: 4 }, "BAD_USAGE"],
    [{ chips: -1 }, "BAD_USAGE"],
    [{ chips: Number.NaN }, "BAD_USAGE"],
    [{ chips: "2" }, "BAD_USAGE"],
    [{ devices: "tpu:0" }, "BAD_USAGE"],
    [{ devices: [] }, "BAD_USAGE"],
    [{ kind: "abacus" }, "NO_SUCH_KIND"],
  ])("%j is a typed error from both lease and run", async (options, code) => {
    const { env } = simulate("v5e-4");
    for (const call of [lease, (all: object) => run(["true"], all)]) {
      const error = await call({ ...options, env } as object).catch((thrown) => thrown);
      expect(error).toBeInstanceOf(ChipmuxError);
      expect(error).toMatchObject({ code, fix: expect.any(String) });
    }
  });
});

describe("run", () => {
  test("gives the job's result and output", async () => {
    const { env, root } = simulate("v5e-4");
    const result = await run(["sh", "-c", "pwd; echo $CHIPMUX_DEVICES >&2; exit 5"], { env, cwd: root, capture: true });
    expect(result).toEqual({
      id: expect.any(String),
      devices: ["tpu:0"],
      exitCode: 5,
      timedOut: false,
      stdout: `${root}\n`,
      stderr: "tpu:0\n",
    });
    await expect(run(["no-such-program"], { env })).rejects.toMatchObject({ code: "COMMAND_NOT_FOUND" });
  });

  test("a signal stops the job", async () => {
    const host = simulate("v5e-1");
    const controller = new AbortController();
    const options = { env: host.env, signal: controller.signal, onStart: () => controller.abort() };
    expect(await run(["sleep", "600"], options)).toMatchObject({ exitCode: 143, signal: "SIGTERM" });
    expect(await host.states()).toEqual(["free"]);
  });

  test("the job ends with the program that ran it", async () => {
    const host = simulate("v5e-1");
    const script = `import { run } from "${installation}/dist/index.js"; await run(["sh", "-c", "echo started; sleep 600"]);`;
    const program = host.spawn([process.execPath, "--input-type=module", "-e", script]);
    await program.shows(/started/);
    program.child.kill("SIGKILL");
    await expect.poll(() => host.processes()).toEqual([]);
  });
});
