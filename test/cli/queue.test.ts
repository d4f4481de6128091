import { execFileSync } from "node:child_process";
import { chmodSync, mkdirSync, readdirSync, readFileSync, readlinkSync, symlinkSync, writeFileSync } from "node:fs";
import { describe, expect, test } from "vitest";
import { range } from "../../src/common/collections.js";
import { orUndefined } from "../../src/common/errors.js";
import { liveProcesses } from "../../src/host/processes.js";
import { ADA, BOB, bubblewrap, ordinaryUser, secondUser, testWith, twoUsers } from "../support/abilities.js";
import { CHIPMUX, expectRefusal, simulate, WAIT_FOR_INPUT } from "../support/host.js";
import { isRunning, stateOf, type TestProcess } from "../support/process.js";

describe("grants", () => {
  test("two people each get four chips, and a third waits", async () => {
    const host = simulate("v6e-8");
    const [ada, bob] = [ordinaryUser, secondUser];
    const first = await host.occupy("--chips 4", ada);
    const second = await host.occupy("--chips 4", bob);
    expect([first.stdout, second.stdout]).toEqual([
      "started on tpu:0,tpu:1,tpu:2,tpu:3.\n",
      "started on tpu:4,tpu:5,tpu:6,tpu:7.\n",
    ]);
    expectRefusal(await host.chipmux("run --no-wait", ["true"], ada), 75, /leased by/);
    expectRefusal(await host.chipmux("run --wait 300ms", ["true"], ada), 75, /within 300ms/);

    const third = await host.enqueue("--chips 4", ada);
    await second.finish();
    await third.shows(/started on tpu:4,tpu:5,tpu:6,tpu:7/);
    await Promise.all([first.finish(), third.finish()]);
    expect(readdirSync(host.stateFolder)).toEqual([]);
  });

  test("requests that arrive together are all served, even with --no-wait", async () => {
    const host = simulate("v6e-8");
    const jobs = await Promise.all(range(8).map(() => host.occupy("--no-wait")));
    expect(new Set(jobs.map(({ stdout }) => stdout)).size).toBe(8);
  });

  test("are packed around leased and busy chips", async () => {
    const host = simulate("v6e-8");
    await host.open("/dev/vfio/7");
    expect((await host.occupy("")).stdout).toContain("tpu:7");
    expect((await host.occupy("--chips 2")).stdout).toContain("tpu:4,tpu:5");
    expect((await host.occupy("--chips 4 --no-wait")).stdout).toContain("tpu:0");
  });

  test("a chip that is open without a lease is granted once it closes, or to its owner with --adopt", async () => {
    const host = simulate("v5e-1");
    const holder = await host.open("/dev/vfio/9");
    expectRefusal(
      await host.chipmux("run --no-wait", ["true"]),
      75,
      new RegExp(`open without a lease in pid ${holder.pid}`),
    );
    expect((await host.jobEnv("--adopt --no-wait")).CHIPMUX_DEVICES).toBe("tpu:0");
    const waiter = await host.enqueue("");
    await holder.finish();
    await waiter.shows(/started on/);
  });

  testWith(twoUsers)("nobody adopts another user's chip", async () => {
    const host = simulate("v5e-1");
    await host.open("/dev/vfio/9", { uid: BOB });
    expectRefusal(await host.chipmux("run --devices tpu:0 --adopt --no-wait", ["true"]), 75, /open without a lease/);
  });

  test("the pool keeps devices out", async () => {
    const host = simulate("v6e-8");
    host.tree.file("/etc/chipmux/pool", "# the last four are for teaching\n!tpu:4-7\n");
    const as = { env: { CHIPMUX_POOL: "tpu:2-5" } };
    expect((await host.jobEnv("--chips all", as)).CHIPMUX_DEVICES).toBe("tpu:2,tpu:3");
    expect((await host.ls(as)).devices.filter(({ outsidePool }) => outsidePool)).toHaveLength(6);
    expectRefusal(
      await host.chipmux("run --devices tpu:4", ["true"], as),
      2,
      /out of the pool by \/etc\/chipmux\/pool/,
    );
    expect((await host.ls({ env: { CHIPMUX_POOL: "tup:0" } })).warnings).toEqual([
      expect.stringContaining('names "tup"'),
    ]);
    expectRefusal(await host.chipmux("run", ["true"], { env: { CHIPMUX_POOL: "0,1" } }), 2, /not a device/);
  });
});

describe("the queue", () => {
  test("is first come, first served: a small request does not pass a large one", async () => {
    const host = simulate("v5e-4");
    const running = await host.occupy("");
    const large = await host.enqueue("--chips 4");
    const small = await host.enqueue("");
    expect(small.stderr).toMatch(/position 2/);
    expect((await host.queue()).waiting).toMatchObject([
      { position: 1, chips: 4 },
      { position: 2, chips: 1 },
    ]);
    expect(await host.states()).toEqual(["leased", "free", "free", "free"]);

    await running.finish();
    await large.shows(/started on/);
    await small.shows(/position 1/);
    expect(small.stdout).toBe("");
    await large.finish();
    await small.shows(/started on/);
  });

  test("a request for other devices does not stand in that line", async () => {
    const host = simulate("v5e-4");
    await host.occupy("--devices tpu:0");
    await host.enqueue("--devices tpu:0");
    expect((await host.jobEnv("--no-wait")).CHIPMUX_DEVICES).toBe("tpu:1");
  });

  test("a waiter has no helper process, and is woken by a bell rather than by polling", async () => {
    const host = simulate("v5e-1");
    await host.occupy("");
    const waiters = [await host.enqueue(""), await host.enqueue("")];
    expect(liveProcesses.descendants(waiters.map(({ pid }) => pid))).toEqual([]);
    const bellsOf = ({ pid }: TestProcess) =>
      readdirSync(`/proc/${pid}/fd`)
        .flatMap((fd) => orUndefined(() => readlinkSync(`/proc/${pid}/fd/${fd}`).match(/\w+\.bell$/)?.[0]) ?? [])
        .sort();
    await expect
      .poll(() => waiters.map(bellsOf))
      .toEqual([
        ["lease.bell", "ticket.bell"],
        ["ticket.bell", "ticket.bell"],
      ]);
  });

  test("waiters under SIGSTOP are passed, and have their places back when they are continued", async () => {
    const host = simulate("v5e-1");
    const running = await host.occupy("");
    const [first, second, third, fourth] = [
      await host.enqueue(""),
      await host.enqueue(""),
      await host.enqueue(""),
      await host.enqueue(""),
    ];
    for (const { child } of [first, second]) child.kill("SIGSTOP");
    await running.finish();
    await third.shows(/started on/);
    expect((await host.queue()).waiting.map(({ stopped }) => stopped)).toEqual([true, true, undefined]);

    second.child.kill("SIGCONT");
    await expect.poll(async () => (await host.queue()).waiting[1]?.stopped).toBeUndefined();
    await third.finish();
    await second.shows(/started on/);
    expect(fourth.stdout).toBe("");
  });

  test("says how many devices the request ahead wants", async () => {
    const host = simulate("v6e-8");
    await host.occupy("--chips 8");
    await host.enqueue("");
    expect((await host.enqueue("--chips 2")).stderr).toMatch(/: 1 device wanted first by \w+\n/);
  });

  test.each(["SIGKILL", "SIGINT"] as const)("a waiter that gets %s leaves nothing in the way", async (signal) => {
    const host = simulate("v5e-1");
    const running = await host.occupy("");
    const doomed = await host.enqueue("");
    const next = await host.enqueue("");
    const helpers = liveProcesses.descendants([doomed.pid]);
    doomed.child.kill(signal);
    expect((await doomed.done).code).toBe(signal === "SIGINT" ? 130 : null);
    await expect.poll(() => helpers.filter(({ pid }) => isRunning(pid))).toEqual([]);
    await running.finish();
    await next.shows(/started on/);
  });

  test("Ctrl-C in line leaves a shell's loop", async () => {
    const host = simulate("v5e-1");
    await host.occupy("");
    const shell = await host.terminal();
    shell.type("bash -c 'for n in 1 2; do chipmux run true; done'\n");
    await shell.shows(/position 1/);
    shell.type("\x03");
    await shell.shows(/left the queue[\s\S]*ready> /);
  });

  test("a waiter that is stopped with Ctrl-Z lets others pass, and keeps its place", async () => {
    const host = simulate("v5e-1");
    const running = await host.occupy("");
    const shell = await host.terminal();
    shell.type("chipmux run -- echo my turn\n");
    await shell.shows(/position 1/);
    const [second, third] = [await host.enqueue(""), await host.enqueue("")];
    const pid = (await host.queue()).waiting[0]?.pid ?? 0;
    shell.type("\x1a");
    await expect.poll(() => stateOf(pid)).toBe("T");
    await running.finish();
    await second.shows(/started on/);

    shell.type("fg\n");
    const inLine = async () => (await host.queue()).waiting.flatMap((waiter) => (waiter.stopped ? [] : waiter.pid));
    await expect.poll(inLine).toEqual([pid, third.pid]);
    await second.finish();
    await shell.shows(/^my turn/m);
  });
});

describe("cancel", () => {
  test("ends a waiter, and a job that ignores TERM", async () => {
    const host = simulate("v5e-1");
    const job = host.start("run", ["sh", "-c", "trap '' TERM; echo started; setsid cat"]);
    await job.shows(/started/);
    const waiter = await host.enqueue("");
    const { leases, waiting } = await host.queue();
    expect((await host.chipmux(`cancel ${waiting[0]?.id.toUpperCase()}`)).code).toBe(0);
    expect(await waiter.done).toMatchObject({ code: 143, stdout: "" });
    expect((await host.chipmux(`cancel ${leases[0]?.id} --grace 300ms`)).code).toBe(0);
    expect((await job.done).code).toBe(137);
    expect(await host.states()).toEqual(["free"]);
  });

  test("ends a job whose supervisor has been killed", async () => {
    const host = simulate("v5e-1");
    const job = host.start("run", ["sh", "-c", "echo started; sleep 600"]);
    await job.shows(/started/);
    job.child.kill("SIGKILL");
    await job.exited;
    expect((await host.chipmux(`cancel ${(await host.queue()).leases[0]?.id}`)).code).toBe(0);
    expect(host.processes()).toEqual([]);
  });

  testWith(twoUsers)("is for the owner or root", async () => {
    const host = simulate("v5e-1");
    const job = await host.occupy("", { uid: ADA });
    const id = (await host.queue()).leases[0]?.id;
    expectRefusal(await host.chipmux(`cancel ${id}`, [], { uid: BOB }), 1, /belongs to/);
    await host.chipmux(`cancel ${id}`);
    expect((await job.done).code).toBe(143);
  });
});

describe("the state folder", () => {
  const RECORD = readFileSync("test/fixtures/lease-record-1.json", "utf8");

  /** Keeps a record locked, as its owner would. */
  async function plant(host: ReturnType<typeof simulate>, name: string, text: string) {
    mkdirSync(host.stateFolder, { recursive: true });
    writeFileSync(`${host.stateFolder}/${name}`, text);
    const keeper = host.spawn(["flock", `${host.stateFolder}/${name}`, ...WAIT_FOR_INPUT]);
    await keeper.shows(/started/);
  }

  test.each([1, 2])("a record in format %i is read whole", async (format) => {
    const host = simulate("v5e-4");
    await plant(host, "abc.lease", readFileSync(`test/fixtures/lease-record-${format}.json`, "utf8"));
    expect((await host.queue()).leases).toMatchObject([
      {
        id: "abc",
        type: "job",
        devices: ["tpu:0"],
        command: "python train.py",
        note: "run 7",
        until: "2026-12-25T14:00:00.000Z",
      },
    ]);
  });

  test("damaged and hostile records cost a warning, and neither block nor grant anything", async () => {
    const host = simulate("v5e-1");
    await plant(host, "liar.lease", RECORD);
    await plant(host, "junk.ticket", "{ not json");
    await plant(host, "huge.lease", " ".repeat(1e6));
    await plant(host, "future.lease", '{ "format": 3 }');
    execFileSync("mkfifo", [`${host.stateFolder}/pipe.ticket`]);
    symlinkSync("/dev/zero", `${host.stateFolder}/link.lease`);
    mkdirSync(`${host.stateFolder}/folder.lease`);
    expect([await host.states(), (await host.queue()).warnings.length]).toEqual([["free"], 6]);
    await host.occupy("--no-wait");
    expectRefusal(await host.chipmux("run --no-wait", ["true"]), 75, /leased/);
  });

  test("a record cannot make cancel signal the pid that it names", async () => {
    const host = simulate("v5e-1");
    const { pid } = await host.open("/dev/vfio/vfio");
    await plant(
      host,
      "trap.lease",
      JSON.stringify({ ...JSON.parse(RECORD), pid, startTick: liveProcesses.stat(pid)?.startTick }),
    );
    expect((await host.chipmux("cancel trap")).code).toBe(0);
    expect(isRunning(pid)).toBe(true);
  });

  test("when it cannot be written, leases are still exclusive and waiters are still served", async () => {
    const host = simulate("v5e-1");
    host.tree.folder("/run/lock/chipmux");
    chmodSync(host.stateFolder, 0o555);
    const as = ordinaryUser;
    const running = await host.occupy("", as);
    await running.shows(/warning: cannot write to .*EACCES/);
    const waiter = await host.enqueue("", as);
    expect(await host.states()).toEqual(["leased"]);
    await running.finish();
    await waiter.shows(/started on/);
    await waiter.finish();
    expectRefusal(await host.chipmux("hold", [], as), 1, /without a record/);
    expect((await host.chipmux("run", [...CHIPMUX, "run", "--no-wait", "true"], as)).code).toBe(0);
  });

  testWith(bubblewrap)("when it is full, a job runs with a warning", async () => {
    const host = simulate("v5e-1");
    host.tree.folder("/run/lock/chipmux");
    const script = 'cat /dev/zero >"$0/filler" 2>/dev/null; chipmux run echo ran; ls "$0"';
    const full = host.spawn([
      "bwrap",
      "--dev-bind",
      "/",
      "/",
      "--size",
      "4096",
      "--tmpfs",
      host.stateFolder,
      "sh",
      "-c",
      script,
      host.stateFolder,
    ]);
    expect(await full.finish()).toMatchObject({ stdout: "ran\nfiller\n", stderr: expect.stringContaining("ENOSPC") });
  });

  testWith(twoUsers)("a strict umask shuts nobody out", async () => {
    const host = simulate("v5e-4");
    await host
      .spawn(["sh", "-c", 'umask 077; exec "$@"', "sh", ...CHIPMUX, "run", ...WAIT_FOR_INPUT], { uid: ADA })
      .shows(/started/);
    await host.occupy("", { uid: BOB });
    expect(await host.json("queue", { uid: BOB })).toMatchObject({
      leases: [{ user: String(ADA) }, { user: String(BOB) }],
      warnings: [],
    });
  });

  testWith(twoUsers)("users share one queue where /run/lock is root's alone", async () => {
    const host = simulate("v5e-4");
    chmodSync(`${host.root}/run/lock`, 0o755);
    await host.occupy("");
    await host.occupy("", { uid: ADA });
    expect((await host.queue()).leases).toHaveLength(2);
  });
});
