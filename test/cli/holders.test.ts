import { spawnSync } from "node:child_process";
import { existsSync } from "node:fs";
import { describe, expect, test } from "vitest";
import { liveProcesses } from "../../src/host/processes.js";
import { signalProcess } from "../../src/host/signals.js";
import { ADA, BOB, bubblewrap, ordinaryUser, testWith, twoUsers } from "../support/abilities.js";
import { CHIPMUX, expectRefusal, simulate } from "../support/host.js";
import { isRunning } from "../support/process.js";

describe("holders", () => {
  test("every process on a chip is listed once, with user, command and age", async () => {
    const host = simulate("7x");
    const holders = [await host.open("/dev/vfio/11"), await host.open("/dev/vfio/10")];
    await host.open("/dev/vfio/vfio");
    const { devices } = await host.ls();
    expect(devices.map(({ state }) => state)).toEqual(["free", "busy", "free", "free"]);
    const user = spawnSync("id", ["-un"], { encoding: "utf8" }).stdout.trim();
    expect(devices[1]?.holders).toEqual(
      holders.map(({ pid }) => ({ pid, user, command: "cat", ageSeconds: expect.any(Number) })),
    );
    expect(devices[1]?.holders[0]?.ageSeconds).toBeLessThan(60);
  });

  test("a command line cannot send escapes to the terminal", async () => {
    const host = simulate("v5e-4");
    const holder = host.spawn([
      "sh",
      "-c",
      'exec 3<"$1"; echo opened; read _',
      "\x1b]0;title\x07\nfake",
      `${host.root}/dev/vfio/9`,
    ]);
    await holder.shows(/opened/);
    await host.occupy("--note \x1b[2J");
    for (const command of ["ls", "who", "queue", "free tpu:0 --dry-run", "run --devices tpu:0 --no-wait true"]) {
      const { stdout, stderr } = await host.chipmux(command);
      expect(stdout + stderr).toContain("\\x1b");
      expect(stdout + stderr).not.toContain("\x1b");
    }
  });

  testWith(twoUsers)("a user is told that the view is partial, which blocks no grant", async () => {
    const host = simulate("v5e-1");
    await host.open("/dev/vfio/9", { uid: BOB });
    expect(await host.ls({ uid: ADA })).toMatchObject({ holdersComplete: false, devices: [{ holders: [] }] });
    expect((await host.chipmux("who", [], { uid: ADA })).stderr).toMatch(/partial view/);
    expect((await host.chipmux("run --no-wait", ["true"], { uid: ADA })).code).toBe(0);
  });

  testWith(bubblewrap)("so is a process in a PID namespace, which still sees leases and the lock", async () => {
    const host = simulate("v5e-4");
    await host.occupy("");
    await host.lockLibtpu(0o666);
    const inside = host.spawn([
      "bwrap",
      "--dev-bind",
      "/",
      "/",
      "--unshare-pid",
      "--proc",
      "/proc",
      ...CHIPMUX,
      "ls",
      "--json",
    ]);
    const listing = JSON.parse((await inside.finish()).stdout);
    expect(listing).toMatchObject({
      holdersIncompleteReason: expect.stringMatching(/PID namespace/),
      runtimeLocks: [{ state: "live" }],
    });
    expect(listing.devices[0].state).toBe("leased");
  });
});

describe("libtpu's lock", () => {
  test.each([0o600, 0o666])("with mode %i is live with its pid, and then stale", async (mode) => {
    const host = simulate("v5e-4");
    const holder = await host.lockLibtpu(mode);
    const as = ordinaryUser;
    expect((await host.ls(as)).runtimeLocks).toMatchObject([{ name: "libtpu", state: "live", pid: holder.pid }]);
    await holder.finish();
    expect((await host.ls(as)).runtimeLocks).toMatchObject([{ state: "stale", blocksOthers: mode === 0o600 }]);
  });

  testWith(twoUsers)("shows another user's unleased job, whose open files are hidden", async () => {
    const host = simulate("v5e-4");
    const holder = await host.lockLibtpu(0o666, { uid: BOB });
    expect((await host.ls({ uid: ADA })).devices[3]).toMatchObject({
      state: "busy",
      holders: [{ pid: holder.pid, presumed: true }],
    });
    const waiter = await host.enqueue("", { uid: ADA });
    await holder.finish();
    await waiter.shows(/started on/);
  });
});

describe("free", () => {
  test("stops exactly the holders of the named device, with KILL if need be", async () => {
    const host = simulate("v5e-4");
    const polite = await host.open("/dev/vfio/9");
    const stubborn = await host.open("/dev/vfio/9", {}, "trap '' TERM;");
    const bystander = await host.open("/dev/vfio/2");
    expect((await host.json("free TPU:0 --yes --grace 1s")).stopped).toMatchObject([
      { pid: polite.pid, signal: "SIGTERM" },
      { pid: stubborn.pid, signal: "SIGKILL" },
    ]);
    expect([polite, stubborn, bystander].map(({ pid }) => isRunning(pid))).toEqual([false, false, true]);
  });

  test("stops nothing on a dry run, or with nobody to ask", async () => {
    const host = simulate("v5e-4");
    const holder = await host.open("/dev/vfio/9");
    expect(await host.chipmux("free tpu:0 --dry-run")).toMatchObject({
      code: 0,
      stdout: expect.stringContaining(` ${holder.pid} `),
    });
    expectRefusal(await host.chipmux("free tpu:0"), 2, /Add --yes/);
    expect(isRunning(holder.pid)).toBe(true);
  });

  test("asks on a terminal, and leaves alone a holder that came after the question", async () => {
    const host = simulate("v5e-4");
    const listed = await host.open("/dev/vfio/9");
    const shell = await host.terminal();
    shell.type("chipmux free tpu:0\n");
    await shell.shows(/\[y\/N\]/);
    shell.type("\n");
    await shell.shows(/nothing was stopped[\s\S]*ready> /);

    shell.type("chipmux free tpu:0\n");
    await shell.shows(/nothing was stopped[\s\S]*\[y\/N\]/);
    const latecomer = await host.open("/dev/vfio/9");
    shell.type("Y\n");
    await shell.shows(new RegExp(`still open in pid ${latecomer.pid}`));
    expect([isRunning(listed.pid), isRunning(latecomer.pid)]).toEqual([false, true]);
  });

  test("a pid that now belongs to a later process is not signalled", async () => {
    const { pid } = await simulate("v5e-4").open("/dev/vfio/9");
    const startTick = liveProcesses.stat(pid)?.startTick ?? 0;
    expect(signalProcess({ pid, startTick: startTick - 1 }, "SIGKILL")).toBe("gone");
    expect(signalProcess({ pid, startTick }, 0)).toBe("sent");
  });

  test("clears a stale lock, but never a live one", async () => {
    const host = simulate("v5e-4");
    const holder = await host.lockLibtpu(0o600);
    expect((await host.json("free tpu:0")).removedLocks).toEqual([]);
    await holder.finish();
    expect((await host.json("free tpu:0")).removedLocks).toEqual(["/tmp/libtpu_lockfile"]);
    expect(existsSync(`${host.root}/tmp/libtpu_lockfile`)).toBe(false);
  });

  testWith(twoUsers)("says how to clear another user's stale lock", async () => {
    const host = simulate("v5e-4");
    await (await host.lockLibtpu(0o600)).finish();
    expectRefusal(await host.chipmux("free tpu:0", [], { uid: ADA }), 1, /sudo rm/);
  });
});
