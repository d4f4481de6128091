import { rmSync } from "node:fs";
import { describe, expect, test } from "vitest";
import { range } from "../../src/common/collections.js";
import { ADA, BOB, testWith, twoUsers } from "../support/abilities.js";
import { expectRefusal, simulate, type TestHost, untilExists } from "../support/host.js";

function withPolicy(profile: string, policy: string): TestHost {
  const host = simulate(profile);
  host.tree.file("/etc/chipmux/policy", policy);
  return host;
}

const [ada, bob] = [{ uid: ADA }, { uid: BOB }];

test("a mistake names its line and stops new requests, but not those in line", async () => {
  const host = simulate("v5e-1");
  const running = await host.occupy("");
  const waiting = await host.enqueue("");
  host.tree.file("/etc/chipmux/policy", "# limits\nmax-time = 2h\nmax-devises = 2\n");
  for (const args of ["run true", "hold", "policy"])
    expectRefusal(
      await host.chipmux(args),
      2,
      /line 3 of \/etc\/chipmux\/policy: there is no setting "max-devises"\n.*max-devices/,
    );
  await running.finish();
  expect((await waiting.finish()).code).toBe(0);
});

test("times have a default and a longest, which a job inside a job does not get again", async () => {
  const host = withPolicy("v5e-4", "default-time = 300ms\nmax-time = 1h\n");
  expectRefusal(await host.chipmux("run", ["sleep", "600"]), 124, /limit of 300ms/);
  expect((await host.json(`batch ${host.write("sweep", "sleep 600")}`)).jobs).toMatchObject([{ timedOut: true }]);
  expect((await host.chipmux("run --timeout 1h", ["chipmux", "run", "--kind", "cpu", "sleep", "0.5"])).code).toBe(0);
  expectRefusal(
    await host.chipmux("run --timeout 61m", ["true"]),
    2,
    /1h1m is past the 1h that \/etc\/chipmux\/policy allows/,
  );
  expectRefusal(await host.chipmux("run --grace 7m", ["true"]), 2, /grace period of 7m is too long.*\n.*6m or less/);
  expectRefusal(await host.chipmux("hold --for 2h"), 2, /a hold of 2h is past/);
  expect((await host.chipmux("hold")).stderr).toMatch(/for 300ms/);
});

testWith(twoUsers)("only root extends past the longest time, and a user's section replaces it", async () => {
  const host = withPolicy("v5e-4", `max-time = 2h\n[user ${BOB}]\nmax-time = none`);
  const { id } = await host.json("hold", ada);
  expect((await host.chipmux(`extend ${id} --for 1h`, [], ada)).code).toBe(0);
  expectRefusal(await host.chipmux(`extend ${id} --for 1m`, [], ada), 2, /a total of 2h1m is past/);
  expectRefusal(await host.chipmux(`extend ${id} --for 1m`, [], bob), 1, /belongs to/);
  expect((await host.chipmux(`extend ${id} --for 9h`)).code).toBe(0);
  expect((await host.chipmux("hold --for 9h", [], bob)).code).toBe(0);
});

describe("the most devices", () => {
  test("bounds a request, `all`, and a user's holds and jobs together, but not CPU cores", async () => {
    const host = withPolicy("v6e-8", "max-devices = 3");
    expectRefusal(await host.chipmux("run --chips 4", ["true"]), 2, /allows you 3 at once/);
    expect((await host.jobEnv("--chips all")).CHIPMUX_DEVICES).toBe("tpu:0,tpu:1");
    await host.chipmux("hold --chips 2");
    await host.occupy("");
    expect((await host.chipmux("run --no-wait", ["chipmux", "run", "true"])).code).toBe(0);
    await host.occupy("");
    await host.occupy("");
    expectRefusal(await host.chipmux("run --no-wait", ["true"]), 75, /the policy allows you 3 devices at once/);
    expect(await host.json("policy")).toMatchObject({ maxDevices: expect.not.objectContaining({ cpu: 3 }) });
  });

  test("counts a lease that has no record yet", async () => {
    const host = withPolicy("v5e-4", "max-devices = 1");
    (await host.occupy("")).child.kill("SIGSTOP");
    rmSync(`${host.stateFolder}/${(await host.queue()).leases[0]?.id}.lease`);
    expectRefusal(await host.chipmux("run --no-wait", ["true"]), 75, /allows you 1 device/);
  });

  test("holds for requests that arrive together", async () => {
    const host = withPolicy("v6e-8", "max-devices = 2");
    const work = "touch at/$$; ls at | wc -l >>counts; sleep 0.05; rm at/$$";
    host.write("at/.keep", "");
    const file = host.write("sweep", `${work}\n`.repeat(6));
    const outcomes = await Promise.all([
      ...range(8).map(() => host.chipmux("run", ["sh", "-c", work])),
      host.chipmux(`batch ${file}`),
    ]);
    expect(outcomes.map(({ code }) => code)).toEqual(Array(9).fill(0));
    expect([host.linesOf("counts").length, Math.max(...host.linesOf("counts").map(Number))]).toEqual([14, 2]);
  });

  testWith(twoUsers)("a user at the limit holds nobody up, and keeps their own order", async () => {
    const host = withPolicy("v5e-4", "max-devices = 2");
    const first = await host.occupy("--chips 2", ada);
    const [second, third] = [await host.enqueue("--chips 2", ada), await host.enqueue("", ada)];
    expect((await host.queue()).waiting).toMatchObject([{ atLimit: true }, { atLimit: true }]);
    expect((await host.chipmux("run --no-wait --chips 2", ["true"], bob)).code).toBe(0);
    await first.finish();
    await second.shows(/started on/);
    expect((await host.chipmux("run --wait 10s --chips 2", ["true"], bob)).code).toBe(0);
    expect(third.stdout).toBe("");
    await second.finish();
    await third.shows(/started on/);
  });
});

testWith(twoUsers).each([
  ["", "ada ada ada ada ada bob bob"],
  ["take-turns = yes", "ada bob ada bob ada ada ada"],
])("under the policy %j the order is %s", async (policy, order) => {
  const host = withPolicy("v5e-1", policy);
  host.tree.file("/home/order", "", 0o666);
  const submit = (name: string, as: { uid: number }) =>
    host.detach("", ["sh", "-c", `${untilExists("go")}; echo ${name} >>order`], as);
  for (const _ of range(5)) await submit("ada", ada);
  const bobs = [await submit("bob", bob), await submit("bob", bob)];
  const { waiting } = await host.queue();
  expect(bobs.map((id) => waiting.find((one) => one.id === id)?.position)).toEqual(policy ? [1, 3] : [5, 6]);
  host.write("go", "");
  await expect.poll(() => host.linesOf("order").join(" ")).toBe(order);
});

testWith(twoUsers)("a user with one long job is not passed for ever by those who have none", async () => {
  const host = withPolicy("v6e-8", "take-turns = yes");
  await host.occupy("--devices tpu:0", ada);
  const file = host.write("sweep", "sleep 0.1\n".repeat(2000));
  for (const [logs, as] of [
    ["bobs", bob],
    ["roots", {}],
  ] as const)
    await host.chipmux(`batch ${file} -d -n 4 -j 1 --logs ${logs}`, [], as);
  await expect.poll(async () => (await host.queue()).waiting).toHaveLength(1);
  expect((await host.chipmux("run --chips 4 --wait 20s", ["true"], ada)).code).toBe(0);
});
