import { execFileSync } from "node:child_process";
import { mkdirSync, readdirSync, rmSync, statSync, writeFileSync } from "node:fs";
import { resolve } from "node:path";
import { becomesTrue, sleep } from "../src/common/async.js";
import { range } from "../src/common/collections.js";
import { shellJoin } from "../src/common/text.js";
import { liveProcesses } from "../src/host/processes.js";
import { RayClient } from "../src/slice/ray/client.js";
import { hasEnded, readJob } from "../src/slice/ray/state.js";
import { chipmux } from "./library.js";
import { median } from "./measure.js";
import { report } from "./report.js";
import { scratchFolder } from "./scratch.js";

// Real Ray on simulated v4-16 slices of two hosts each. Every launcher is a job that this process submits.

const PYTHON = resolve(".interop/ray/bin/python");
const home = scratchFolder();
const settings = { PATH: process.env.PATH, XDG_STATE_HOME: home, CHIPMUX_CACHE_DIR: `${home}/cache` };
const [project, stamps] = [`${home}/project`, `${home}/stamps`];
const options = { settings, upload: project };

/** ray-tpu counts a host's chips in /dev, and runs a command that ends within a second twice on one host. */
const ADD_CHIP_NODES = `mkdir ${home}/dev && cd ${home}/dev && mkdir shm && mount --rbind /dev/shm shm &&
  for node in null zero random urandom; do touch $node && mount --bind /dev/$node $node; done &&
  touch accel0 accel1 accel2 accel3 && ln -s /proc/self/fd fd && mount --rbind . /dev`;
const STAMP = `mktemp ${stamps}/XXXXXX >/dev/null`;
const RANK = `${STAMP}; sleep 1.5`;

const slice = (...args: string[]) =>
  execFileSync(process.execPath, ["dist/chipmux.cjs", "slice", ...args], { env: settings, stdio: "pipe" });
const up = (slices: number, ...command: string[]) =>
  slice("up", "--sim=v4-16", `--slices=${slices}`, `--python=${PYTHON}`, "--", ...command);
const stampTimes = () => readdirSync(stamps).map((name) => statSync(`${stamps}/${name}`).mtimeMs);

function clearStamps(): void {
  rmSync(stamps, { recursive: true, force: true });
  mkdirSync(stamps);
}

async function submitPeer(name: string): Promise<void> {
  const client = await RayClient.connect({ settings });
  const body = JSON.stringify({ entrypoint: shellJoin(["python3", resolve("bench/slice_peers.py"), name, RANK]) });
  const { submission_id } = JSON.parse(await client.text("api/jobs/", { method: "POST", body }));
  while (!hasEnded(await readJob(client, submission_id))) await sleep(500);
}

/** Median seconds from the submission to the last rank's first act. The launchers take turns. */
async function timeStarts<Name extends string | number>(
  rounds: number,
  launchers: Record<Name, [ranks: number, launch: () => Promise<unknown>]>,
) {
  const entries = Object.entries<(typeof launchers)[Name]>(launchers);
  const times = entries.map((): number[] => []);
  for (let round = -1; round < rounds; round++) {
    for (const [index, [name, [ranks, launch]]] of entries.entries()) {
      clearStamps();
      // Ray is still replacing the last job's workers.
      await sleep(3000);
      const began = Date.now();
      await launch();
      if (stampTimes().length !== ranks) throw new Error(`${name} started ${stampTimes().length} of ${ranks} ranks`);
      if (round >= 0) times[index]?.push((Math.max(...stampTimes()) - began) / 1000);
    }
  }
  return Object.fromEntries(entries.map(([name], index) => [name, median(times[index] ?? [])])) as Record<Name, number>;
}

const onSlices = (slices: number) => () => chipmux.runOnSlice(["sh", "-c", RANK], { ...options, slices });

async function compareStarts(): Promise<void> {
  const { ours, rayTpu, builtIn } = await timeStarts(7, {
    ours: [2, onSlices(1)],
    rayTpu: [2, () => submitPeer("ray-tpu")],
    builtIn: [2, () => submitPeer("run_on_slice")],
  });
  for (const [peer, seconds, atLeast] of [["ray-tpu", rayTpu, 2] as const, ["run_on_slice", builtIn, 1] as const]) {
    const basis = `${ours.toFixed(2)} s against ${seconds.toFixed(2)} s`;
    report({
      measure: `submit to all running, against ${peer}`,
      value: seconds / ours,
      unit: "× faster",
      basis,
      target: { atLeast },
    });
  }
}

async function timeCalls(): Promise<void> {
  await using held = await chipmux.reserveSlice(options);
  for (const [what, atMost, call] of [
    ["function", 50, () => held.call(`${project}/job.mjs`, "nothing")],
    ["command", 250, () => held.run(["true"])],
  ] as const) {
    const times = [];
    for (const _ of range(41)) {
      const began = performance.now();
      await call();
      times.push(performance.now() - began);
    }
    report({
      measure: `a further ${what} on a reserved slice`,
      value: median(times),
      unit: "ms",
      basis: "",
      target: { atMost },
    });
  }
}

/** The ranks ignore TERM, so each takes the whole of the default grace period. */
async function timeFailure(measure: string, atMost: number, fail: (pids: number[]) => unknown) {
  clearStamps();
  const script = `trap "" TERM; ${STAMP}; exec sleep 900`;
  const run = chipmux.runOnSlice(["sh", "-c", script], { ...options, env: { BENCH: home }, hostRetries: 0 });
  await becomesTrue(() => stampTimes().length === 2, 60_000);
  await sleep(1000);
  const pids = liveProcesses.pids().filter((pid) => liveProcesses.read(`${pid}/environ`)?.includes(`BENCH=${home}`));
  if (pids.length !== 2) throw new Error(`found ${pids.length} ranks`);
  await fail(pids);
  const began = performance.now();
  const ended = run.catch(() => {});
  await becomesTrue(() => pids.every((pid) => !liveProcesses.stat(pid)), 120_000);
  const value = (performance.now() - began) / 1000;
  report({ measure, value, unit: "s", basis: "with ranks that ignore TERM", target: { atMost } });
  await ended;
}

/** Drops all that is sent to the second worker of the slice that is in use. */
async function cutHostOff(): Promise<void> {
  const { slices } = await chipmux.listSlices({ settings });
  const address = slices.find(({ usedBy }) => usedBy)?.hosts[1]?.address as string;
  up(2, "ip", "route", "add", "blackhole", address, "table", "local");
}

async function timeGrowth(): Promise<void> {
  const times = await timeStarts(3, {
    2: [2, onSlices(1)],
    4: [4, onSlices(2)],
    8: [8, onSlices(4)],
    16: [16, onSlices(8)],
  });
  const basis = Object.entries(times).map(([hosts, seconds]) => `${seconds.toFixed(1)} s on ${hosts}`);
  report({
    measure: "submit to all running, 16 hosts against 2",
    value: times[16] / times[2],
    unit: "×",
    basis: basis.join(", "),
    target: { atMost: 8 },
  });
}

mkdirSync(project);
writeFileSync(`${project}/job.mjs`, "export function nothing() {}\n");
try {
  up(2, "sh", "-c", ADD_CHIP_NODES);
  await compareStarts();
  await timeCalls();
  await timeFailure("a rank's failure to all ranks gone", 5, ([pid]) => process.kill(pid as number, "SIGKILL"));
  await timeFailure("a host's cut-off to all ranks gone", 20, cutHostOff);
  slice("down");
  up(8);
  await timeGrowth();
} finally {
  slice("down");
}
