import { expect, test } from "vitest";
import { ADA, BOB, testWith, twoUsers } from "../support/abilities.js";
import { expectRefusal, simulate } from "../support/host.js";

test("a hold gives a shell its variables, and ends on release", async () => {
  const host = simulate("v6e-8");
  const script =
    'eval "$(chipmux hold --chips 4 --for 1h)"; echo "$CHIPMUX_DEVICES $TPU_VISIBLE_CHIPS [$TPU_VISIBLE_DEVICES]"';
  const { stdout } = await host.spawn(["sh", "-c", script], { env: { TPU_VISIBLE_DEVICES: "7" } }).finish();
  expect(stdout).toBe("tpu:0,tpu:1,tpu:2,tpu:3 1,2,3,7 []\n");
  const [hold] = (await host.queue()).leases;
  expect(Date.parse(hold?.until ?? "") - Date.parse(hold?.since ?? "")).toBe(3_600_000);

  expect((await host.json("release tpu:1")).released).toMatchObject([{ id: hold?.id }]);
  expect(await host.states()).not.toContain("leased");
  await expect.poll(() => host.processes()).toEqual([]);
});

test("on a terminal, a hold says what it has and spares the screen its variables", async () => {
  const shell = await simulate("v6e-8").terminal();
  shell.type("chipmux hold --chips 4\n");
  await shell.shows(/holding tpu:0,tpu:1,tpu:2,tpu:3 for 1h[\s\S]*ready> /);
  expect(shell.stdout).not.toContain("export");
});

test("a hold ends by itself, and its variables then do no harm", async () => {
  const host = simulate("v5e-4");
  const { env } = await host.json("hold --for 300ms");
  await expect.poll(() => host.states()).not.toContain("leased");
  expect((await host.jobEnv("--chips 4", { env })).CHIPMUX_DEVICES).toBe("tpu:0,tpu:1,tpu:2,tpu:3");
});

test("its owner's jobs use the held devices first, one job to a device", async () => {
  const host = simulate("v5e-4");
  await host.json("hold --devices tpu:2,tpu:3");
  expect((await host.jobEnv("--chips 4 --no-wait")).CHIPMUX_DEVICES).toBe("tpu:0,tpu:1,tpu:2,tpu:3");
  const jobs = [await host.occupy(""), await host.occupy(""), await host.occupy("")];
  expect(jobs.map(({ stdout }) => stdout.match(/tpu:\d/)?.[0])).toEqual(["tpu:2", "tpu:3", "tpu:0"]);
});

testWith(twoUsers)("others wait for it, without keeping its owner out", async () => {
  const host = simulate("v5e-1");
  const { id } = await host.json("hold", { uid: ADA });
  const waiter = await host.enqueue("", { uid: BOB });
  expect(waiter.stderr).toMatch(/held by/);
  expect((await host.chipmux("run --no-wait", ["true"], { uid: ADA })).code).toBe(0);
  expectRefusal(await host.chipmux(`release ${id}`, [], { uid: BOB }), 1, /belongs to/);
  expect(await host.chipmux("release", [], { uid: ADA })).toMatchObject({
    code: 0,
    stdout: expect.stringContaining(id),
  });
  await waiter.shows(/started on/);
});

testWith(twoUsers)("its owner's waiting job starts when the hold is granted, ahead of others", async () => {
  const host = simulate("v5e-1");
  const running = await host.occupy("", { uid: BOB });
  await host.start("hold", [], { uid: ADA }).shows(/position 1/);
  await host.enqueue("", { uid: BOB });
  const own = await host.enqueue("", { uid: ADA });
  await running.finish();
  await own.shows(/started on/);
});

testWith(twoUsers)("its owner's own large request does not keep small ones out of it", async () => {
  const host = simulate("v5e-4");
  await host.json("hold --chips 2", { uid: ADA });
  for (const uid of [BOB, ADA]) await host.enqueue("--chips 4", { uid });
  expect((await host.jobEnv("--no-wait", { uid: ADA })).CHIPMUX_DEVICES).toBe("tpu:0");
});

test("a job three leases deep keeps its device when the middle one ends", async () => {
  const host = simulate("v5e-1");
  const outer = await host.json("hold");
  const middle = await host.occupy("", { env: outer.env });
  const job = await host.occupy("", { env: { CHIPMUX_LEASE_TPU: (await host.queue()).leases[1]?.id } });
  await middle.finish();
  const next = await host.enqueue("");
  await job.finish();
  await next.shows(/started on/);
});

test.each(["released", "killed"])("a job keeps its device when the hold is %s", async (how) => {
  const host = simulate("v5e-4");
  await host.json("hold --chips 2");
  const job = await host.occupy("");
  if (how === "killed") process.kill((await host.queue()).leases[0]?.pid ?? Number.NaN, "SIGKILL");
  else await host.chipmux("release");
  await expect.poll(() => host.states()).toEqual(["leased", "free", "free", "free"]);
  expectRefusal(await host.chipmux("run --devices tpu:0 --no-wait", ["true"]), 75, /leased/);
  expect((await job.finish()).code).toBe(0);
});

test("--adopt reserves what the user already has open, even if others are waiting for it", async () => {
  const host = simulate("v5e-4");
  await host.open("/dev/vfio/11");
  await host.enqueue("--chips 4");
  expect((await host.json("hold --adopt")).devices).toEqual(["tpu:2"]);
  expect(await host.states()).toEqual(["free", "free", "leased", "free"]);
});

test("a hold that is interrupted in line leaves nothing", async () => {
  const host = simulate("v5e-1");
  const running = await host.occupy("");
  const waiting = host.start("hold");
  await waiting.shows(/position 1/);
  waiting.child.kill("SIGINT");
  await expect.poll(async () => (await host.queue()).waiting).toEqual([]);
  await running.finish();
  await expect.poll(() => host.processes()).toEqual([]);
});

test("holding again does not pass those who are waiting", async () => {
  const host = simulate("v5e-1");
  const { env } = await host.json("hold");
  await host.start("hold").shows(/position 1/);
  expectRefusal(await host.chipmux("hold --no-wait", [], { env }), 75, /wanted first/);
  expect((await host.chipmux("release", [], { env })).stderr).toMatch(/this shell still has/);
});
