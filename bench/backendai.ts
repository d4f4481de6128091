import { spawn } from "node:child_process";
import { once } from "node:events";
import { resolve } from "node:path";
import { createSimulation } from "../src/sim/simulation.js";
import { connect, installBesideAgent, serveCommand } from "../test/interop/backendai/driver.js";
import { BARE_NODE, race } from "./commands.js";
import { median } from "./measure.js";
import { report } from "./report.js";
import { scratchFolder } from "./scratch.js";

// The plugin's periodic calls in the real agent's process, on 8 simulated chips of which a kernel has 4.

const ROUNDS = 21;

const folder = scratchFolder();
const { root } = createSimulation("v6e-8", { folder: `${folder}/host` });
const venv = installBesideAgent(resolve(".interop/backendai/bin/python"), folder);
const agent = spawn("bwrap", ["--dev-bind", "/", "/", "--unshare-net", ...serveCommand(venv, "allocator")], {
  cwd: folder,
  env: { ...process.env, CHIPMUX_ROOT: root, DOCKER_HOST: `unix://${folder}/absent.sock` },
  stdio: ["pipe", "pipe", "ignore"],
});
const call = connect(agent);
try {
  await call("start");
  const allocation: number[] = await call("time_allocation", { kind: "tpu", count: 4, rounds: ROUNDS });
  await call("create", { name: "kernel", slots: { "tpu.device": 4 } });
  await call("restore", { name: "kernel" });
  const timings = await call("time_periodic", { kind: "tpu", container: "kernel", rounds: ROUNDS });
  const { node } = race(ROUNDS, { node: BARE_NODE });
  const against = (ms: number) => `${(ms / node).toFixed(2)} × node -e 0`;

  const periodic = Object.entries<{ ms: number; stallMs: number }[]>(timings);
  for (const [name, rounds] of periodic) {
    const value = median(rounds.map(({ ms }) => ms));
    report({ measure: name, value, unit: "ms", basis: against(value), target: { atMost: 300 } });
  }
  const stalls = periodic.flatMap(([, rounds]) => rounds.map(({ stallMs }) => stallMs));
  report({
    measure: "the event loop's longest stall",
    value: Math.max(...stalls),
    unit: "ms",
    basis: `a 1 ms timer's longest wait, in ${stalls.length} calls`,
    target: { atMost: 10 },
  });
  const value = median(allocation);
  report({ measure: "allocate, which blocks the event loop", value, unit: "ms", basis: against(value) });
  await call("replay", { survivors: [] });
  await call("stop");
} finally {
  agent.stdin.end();
  await once(agent, "close");
}
