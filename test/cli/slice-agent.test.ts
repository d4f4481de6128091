import { spawn } from "node:child_process";
import { existsSync } from "node:fs";
import type { Duplex } from "node:stream";
import { describe, expect, test } from "vitest";
import type { FromAgent, Plan, ToAgent } from "../../src/slice/protocol.js";
import { shapeOf } from "../../src/slice/shape.js";
import { installation, simulate } from "../support/host.js";

// How a host ends its rank. The test gives the real agent the orders that Ray's driver would.

/** Takes a second to save, and prints before it does. Nothing flushes its output. */
const SAVER = `
import pathlib, signal, sys, time
def save(*_):
    print("saving")
    time.sleep(1)
    pathlib.Path("saved").touch()
    sys.exit()
signal.signal(signal.SIGTERM, save)
print("up")
time.sleep(600)`;
const UNDER_A_TRAP = "trap 'echo trapped' TERM; python3 saver.py";

async function startRank(script: string, graceMs = 30_000) {
  const host = simulate("v4-8");
  host.write("saver.py", SAVER);
  const home = `${host.root}/home`;
  const agent = spawn(
    "sh",
    ["-c", 'exec "$@" <&3 3<&-', "sh", process.execPath, `${installation}/dist/slice-agent.cjs`],
    {
      env: { ...host.env, HOME: home },
      // The last is a socket both ways, which the shell makes its input.
      stdio: ["ignore", "ignore", "inherit", "pipe"],
    },
  );
  const link = agent.stdio[3] as Duplex;
  const order = (message: ToAgent) => link.write(`${JSON.stringify(message)}\n`);
  let received = "";
  link
    .on("error", () => {})
    .on("data", (text) => {
      received += text;
    });
  const messages = (): FromAgent[] =>
    received
      .split("\n")
      .slice(0, -1)
      .map((line) => JSON.parse(line));
  const output = () =>
    messages()
      .flatMap((message) => (message.type === "output" ? message.text : []))
      .join("");
  const awaitMessage = (type: FromAgent["type"]) =>
    expect.poll(messages).toContainEqual(expect.objectContaining({ type }));

  const plan: Plan = {
    ...{ id: "test", runtime: { hash: "" }, graceMs, hostTimeoutMs: 60_000, preemptSignal: "SIGTERM", retries: {} },
    ...{ shape: shapeOf("v4-8"), slices: 1, replicas: false, perChip: false, linger: true, env: {}, project: "test" },
  };
  order({
    type: "prepare",
    plan,
    place: { attempt: 0, sliceId: 0, worker: 0, addresses: ["127.0.0.1"], topology: "" },
  });
  await awaitMessage("ready");
  const coordinator = { address: "127.0.0.1", jax: 1, torch: 2 };
  order({ type: "start", task: { type: "command", command: ["sh", "-c", script] }, coordinator });
  await expect.poll(output).toContain("up\n");
  return { host, agent, order, messages, output, awaitMessage, hasSaved: () => existsSync(`${home}/saved`) };
}

describe("Python under a script that traps TERM", () => {
  test.each(["stop", "notice", "close"] as const)("saves its work on a %s", async (type) => {
    const rank = await startRank(UNDER_A_TRAP);
    rank.order({ type });
    await expect.poll(rank.output).toBe("up\nsaving\ntrapped\n");
    expect(rank.hasSaved()).toBe(true);
  });

  test("saves when its agent is killed, although nobody reads what it prints", async () => {
    const rank = await startRank(UNDER_A_TRAP);
    rank.agent.kill("SIGKILL");
    await expect.poll(() => rank.host.processes()).toEqual([]);
    expect(rank.hasSaved()).toBe(true);
  });

  test("is reported as cancelled before its exit with 0 is", async () => {
    const rank = await startRank(UNDER_A_TRAP);
    rank.agent.kill("SIGTERM");
    await rank.awaitMessage("result");
    expect(rank.messages().filter(({ type }) => type === "failed" || type === "result")).toMatchObject([
      { error: { code: "LEASE_ENDED" } },
      { exitCode: 0 },
    ]);
  });

  test("ends at a notice if it has no handler, so that the trap can run", async () => {
    const rank = await startRank(`trap 'echo trapped' TERM; python3 -c 'import time; print("up"); time.sleep(600)'`);
    rank.order({ type: "notice" });
    await expect.poll(rank.output).toContain("trapped\n");
  });
});

test("a notice leaves a saver its `tee`, and reaches a process in a session of its own", async () => {
  const rank = await startRank("setsid sleep 600 & python3 saver.py | tee log");
  const sleepers = () => rank.host.processes().filter(({ name }) => name === "sleep");
  await expect.poll(sleepers).toHaveLength(1);
  rank.order({ type: "notice" });
  await expect.poll(sleepers).toEqual([]);
  expect(rank.hasSaved()).toBe(false);
  await rank.awaitMessage("result");
  expect([rank.output(), rank.hasSaved()]).toEqual(["up\nsaving\n", true]);
});

test("a Python that outlasts the grace period is killed, and what it had printed arrives", async () => {
  const rank = await startRank("exec python3 saver.py", 500);
  rank.order({ type: "stop" });
  await rank.awaitMessage("result");
  expect(rank.messages().at(-1)).toMatchObject({ type: "result", signal: "SIGKILL" });
  expect([rank.output(), rank.hasSaved()]).toEqual(["up\nsaving\n", false]);
});

test("what a successful rank leaves running is waited for", async () => {
  const rank = await startRank("echo up; (sleep 0.8; touch saved) &");
  await rank.awaitMessage("result");
  expect([rank.output(), rank.hasSaved()]).toEqual([expect.stringContaining("waiting for 2 processes"), true]);
});

test("cancel on a host gives its rank the grace that it asks for", async () => {
  const rank = await startRank("exec python3 saver.py", 100);
  await rank.host.chipmux(`cancel ${(await rank.host.queue()).leases[0]?.id} --grace 30s`);
  expect(rank.hasSaved()).toBe(true);
});

test("a rank whose guard is killed leaves nothing, even in a session of its own", async () => {
  const rank = await startRank("setsid python3 saver.py & wait");
  const shell = rank.host.processes().find(({ name, command }) => name === "sh" && command.includes("setsid"));
  process.kill(shell?.parentPid ?? Number.NaN, "SIGKILL");
  await rank.awaitMessage("result");
  expect([rank.hasSaved(), rank.host.processes().map(({ pid }) => pid)]).toEqual([true, [rank.agent.pid]]);
});
