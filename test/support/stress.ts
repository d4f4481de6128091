import { readdirSync, readFileSync, readlinkSync, renameSync, rmSync } from "node:fs";
import fc from "fast-check";
import { expect } from "vitest";
import { sleep } from "../../src/common/async.js";
import { range } from "../../src/common/collections.js";
import { orUndefined } from "../../src/common/errors.js";
import { liveProcesses, type ProcessStat } from "../../src/host/processes.js";
import { signalProcess } from "../../src/host/signals.js";
import { ADA, BOB, twoUsers } from "./abilities.js";
import { simulate, type TestHost } from "./host.js";
import type { TestProcess } from "./process.js";

// Contending jobs on one simulated host, under random faults. The detectors use nothing of chipmux's: only the jobs'
// own locks and time stamps, and the process table.

const CONTENDERS = 10;
const SWEEP_LINES = 8;
/** No job takes a second, so a longer silence is idle chips: the 5 s to pass a stopped waiter, and some slack. */
const LONGEST_SILENCE_MS = 7000;
const LONG_STOP_MS = LONGEST_SILENCE_MS + 1000;
const POOL_PERIOD_MS = 5000;
/** The most that may lie between a grant and the job's time stamp. */
const GRANT_TO_START_MS = 2500;
const POOLS = [
  { text: "!tpu:7", excluded: ["tpu:7"] },
  { text: "", excluded: [] },
  { text: "tpu:2-7", excluded: ["tpu:0", "tpu:1"] },
  { text: "", excluded: [] },
];
/** A run that lacks one of these has not tested what it claims. */
const REQUIRED_FAULTS = [
  "killed waiters",
  "killed supervisors",
  "killed jobs",
  "killHelper",
  "stopHelper",
  "long stops",
  "deleteFile",
  "deleteFolder",
];

/**
 * For its whole life a job, and any child that it detaches, keeps a lock of its own on a file for each of its chips. A
 * job that cannot take one has been granted a chip that is still in use. Jobs nested in others have a set of their own.
 */
const JOB = `
echo running
fd=100
for id in \${CHIPMUX_DEVICES//,/ }; do
  eval "exec $fd<referee/$id\${OUTER:+-inner}"
  flock -n $((fd++)) || echo "$id is in use" >>faults
  [[ -z $OUTER || ,$OUTER, == *,$id,* ]] || echo "$id is outside $OUTER" >>faults
done
echo "$EPOCHREALTIME $CHIPMUX_DEVICES" >>starts
case $2 in
  wait) sleep $1 ;;
  detach) setsid sleep $1 & ;;
  escape) (for ((fd = 3; fd < 100; fd++)); do eval "exec $fd>&-"; done; echo escaped; exec setsid env -i TEST_HOST=$TEST_HOST sleep 0.2) & wait ;;
  nest) for n in 1 2; do OUTER=$CHIPMUX_DEVICES chipmux run -q bash job $1 wait || [ $? = 2 ] || echo "a nested run failed" >>errors & done; wait ;;
esac`;

const weighted = <T>(...choices: [T, number][]) =>
  fc.oneof(...choices.map(([value, weight]) => ({ arbitrary: fc.constant(value), weight })));

const plan = fc.record({
  how: weighted(["wait", 10], ["detach", 4], ["escape", 3], ["nest", 1], ["sweep", 1], ["hold", 1]),
  chips: fc.constantFrom(1, 1, 1, 2, 2, 4, 8),
  uid: fc.constantFrom(ADA, BOB),
  seconds: fc.constantFrom("0", "0.02", "0.08"),
  // Whether the launcher is by then starting, waiting or supervising is left to chance.
  victim: weighted(["none", 6], ["launcher", 1], ["job", 1], ["both", 2]),
  signal: weighted<NodeJS.Signals>(["SIGKILL", 2], ["SIGTERM", 1]),
  afterMs: fc.integer({ min: 0, max: 1200 }),
});
type Plan = typeof plan extends fc.Arbitrary<infer T> ? T : never;

const fault = fc.record({
  type: weighted(["killHelper", 6], ["stopHelper", 6], ["stopLauncher", 3], ["deleteFile", 6], ["deleteFolder", 1]),
  pick: fc.nat(),
});
type Fault = typeof fault extends fc.Arbitrary<infer T> ? T : never;

const PF_FORKNOEXEC = 0x40;

/** Until it has, a job has the command line of the helper that is starting it. */
function hasExecuted(pid: number): boolean {
  const flags = liveProcesses.read(`${pid}/stat`)?.split(") ").at(-1)?.split(" ")[6];
  return flags !== undefined && (Number(flags) & PF_FORKNOEXEC) === 0;
}

/** It has a ticket, and has locked no device yet. */
function isWaiting({ pid }: { pid: number }): boolean {
  const files = (orUndefined(() => readdirSync(`/proc/${pid}/fd`)) ?? []).map(
    (fd) => orUndefined(() => readlinkSync(`/proc/${pid}/fd/${fd}`)) ?? "",
  );
  return files.some((file) => file.includes(".ticket")) && !files.some((file) => file.includes("/sys/"));
}

class Stress {
  readonly tally: Record<string, number> = {};
  readonly problems: string[] = [];
  readonly #host: TestHost;
  readonly #launchers = new Map<TestProcess, Plan>();
  readonly #pools: { sinceMs: number; excluded: string[] }[] = [];
  readonly #resumptions = new Set<Promise<unknown>>();
  #startCount = 0;
  #nextLongStopMs = 0;
  #finished = false;

  constructor(host: TestHost) {
    this.#host = host;
    for (const chip of range(8)) for (const suffix of ["", "-inner"]) host.write(`referee/tpu:${chip}${suffix}`, "");
    for (const log of ["faults", "errors", "starts"]) host.tree.file(`/home/${log}`, "", 0o666);
    host.write("job", JOB);
    host.write("sweep", "bash job 0.02 wait\n".repeat(SWEEP_LINES));
  }

  get missingFaults(): string[] {
    return REQUIRED_FAULTS.filter((name) => !this.tally[name]);
  }

  /** Goes on until that many jobs have started and, since timing decides what a fault hits, until each kind has hit. */
  async run(jobs: number): Promise<void> {
    const plans = fc.sample(plan, jobs * 3);
    const faults = Promise.all([this.#injectFaults(fc.sample(fault, jobs)), this.#changePool()]);
    const isEnough = () => this.#startCount >= jobs && this.missingFaults.length === 0;
    const contend = async () => {
      while (plans.length > 0 && !isEnough() && this.problems.length === 0) await this.#launch(plans.pop() as Plan);
    };
    await Promise.all(range(CONTENDERS).map(contend));
    this.#finished = true;
    await faults;
    await Promise.all(this.#resumptions);
    this.#setPool("");
    this.#checkStarts();
    this.problems.push(...["faults", "errors"].flatMap((log) => this.#linesOf(log)));
  }

  async #launch(next: Plan): Promise<void> {
    const { how, chips, seconds } = next;
    const as = { uid: twoUsers.met ? next.uid : undefined };
    const launcher =
      how === "hold"
        ? this.#host.start(`hold --chips ${chips} --for 150ms`, [], as)
        : how === "sweep"
          ? this.#host.start(`batch sweep --chips ${chips} --jobs 2 --logs logs-${next.uid}`, [], as)
          : this.#host.start(`run --chips ${chips}`, ["bash", "job", seconds, how], as);
    this.#launchers.set(launcher, next);
    if (next.victim !== "none") await this.#strike(launcher, next);
    const stuck = setTimeout(() => {
      this.problems.push(`stuck: ${JSON.stringify(next)} ${launcher.stderr}`);
      for (const target of this.#host.processes()) signalProcess(target, "SIGKILL");
    }, 90_000);
    const { code, stdout, stderr } = await launcher.finish();
    clearTimeout(stuck);
    this.#launchers.delete(launcher);
    // Only a helper that is a supervisor takes its job with it.
    const isExplained =
      (code === 2 && /pool|cannot be leased/.test(stderr)) || /supervisor .*SIGKILL/.test(stdout + stderr);
    if (next.victim === "none" && code !== 0 && !isExplained)
      this.problems.push(`${how} exited with ${code}: ${stderr}`);
  }

  async #strike(launcher: TestProcess, { how, victim, signal, afterMs }: Plan): Promise<void> {
    const cue = how === "escape" ? "escaped" : "running";
    const running = new Promise((resolve) =>
      launcher.child.stdout?.on("data", () => launcher.stdout.includes(cue) && resolve(true)),
    );
    await Promise.race([launcher.exited, running, ...(victim === "job" ? [] : [sleep(afterMs)])]);
    // See `#helpers`: a job has no stand-by in its first moments.
    const hasStandBy = () =>
      liveProcesses
        .descendants([launcher.pid])
        .some(({ pid }) => liveProcesses.read(`${pid}/cmdline`)?.includes("HEIR"));
    if (how === "escape" && !(launcher.stdout.includes(cue) && hasStandBy())) return;
    const isLeader = ({ name, parentPid }: ProcessStat) => name === "bash" && parentPid === launcher.pid;
    const leaders =
      victim === "launcher" || launcher.child.exitCode !== null
        ? []
        : liveProcesses.descendants([launcher.pid]).filter(isLeader);
    if (victim !== "job" && launcher.child.kill(signal))
      this.#count(launcher.stdout ? "killed supervisors" : "killed waiters");
    for (const leader of leaders) if (signalProcess(leader, signal) === "sent") this.#count("killed jobs");
  }

  async #injectFaults(faults: Fault[]): Promise<void> {
    for (let n = 0; !this.#finished; n++) {
      await sleep(150);
      this.#inject(faults[n % faults.length] as Fault);
      this.#startCount = this.#linesOf("starts").length;
    }
  }

  #inject({ type, pick }: Fault): void {
    const choose = <T>(items: readonly T[]) => items[pick % items.length];
    const { stateFolder } = this.#host;
    let done: unknown;
    if (type === "deleteFolder") done = orUndefined(() => rmSync(stateFolder, { recursive: true }) ?? true);
    else if (type === "deleteFile")
      done = orUndefined(() => rmSync(`${stateFolder}/${choose(readdirSync(stateFolder)) ?? "none"}`) ?? true);
    else if (type === "stopLauncher") done = this.#stopLauncher(choose(this.#launchersToStop()));
    else {
      const helper = choose(this.#helpers());
      done =
        helper && (type === "killHelper" ? signalProcess(helper, "SIGKILL") === "sent" : this.#stopFor(helper, 300));
    }
    if (done) this.#count(type);
  }

  /**
   * An escaped child's lease outlives any two of these: the deaths of its supervisor and of that one's stand-by, and
   * the deletion of its record. All three at once is the documented limit, so those stand-bys are left alone.
   */
  #helpers(): ProcessStat[] {
    const pids = [...this.#launchers].flatMap(([{ pid }, { how, victim }]) =>
      how === "escape" && victim !== "none" ? [] : pid,
    );
    const isHelper = ({ pid }: ProcessStat) =>
      hasExecuted(pid) && /^cat\0|HEIR_PROGRAM|helper\.cjs|heir\.cjs/.test(liveProcesses.read(`${pid}/cmdline`) ?? "");
    return liveProcesses.descendants(pids).filter(isHelper);
  }

  /** Few launchers are waiting at any moment, so those are preferred while a long stop is due. */
  #launchersToStop(): TestProcess[] {
    const launchers = [...this.#launchers.keys()];
    const waiters = Date.now() < this.#nextLongStopMs ? [] : launchers.filter(isWaiting);
    return waiters.length > 0 ? waiters : launchers;
  }

  /** Now and then a waiter stays stopped for so long that the detector would notice if others did not pass it. */
  #stopLauncher(launcher: TestProcess | undefined): boolean {
    const target = launcher && liveProcesses.stat(launcher.pid);
    return target !== undefined && this.#stopFor(target, 0, () => this.#mayStayStopped(target));
  }

  #mayStayStopped(target: ProcessStat): boolean {
    if (!isWaiting(target) || Date.now() < this.#nextLongStopMs) return false;
    this.#nextLongStopMs = Date.now() + 5 * LONG_STOP_MS;
    this.#count("long stops");
    return true;
  }

  #stopFor(target: ProcessStat, ms: number, mayStay = () => false): boolean {
    if (liveProcesses.statusField(target.pid, "State")?.startsWith("T")) return false;
    const resumed = (async () => {
      await sleep(ms + 100);
      if (mayStay()) await sleep(LONG_STOP_MS);
      signalProcess(target, "SIGCONT");
    })().finally(() => this.#resumptions.delete(resumed));
    this.#resumptions.add(resumed);
    return signalProcess(target, "SIGSTOP") === "sent";
  }

  async #changePool(): Promise<void> {
    for (let n = 0; !this.#finished; n++) {
      const { text, excluded } = POOLS[n % POOLS.length] as (typeof POOLS)[number];
      this.#pools.push({ sinceMs: Date.now(), excluded });
      this.#setPool(text);
      this.#count("pool changes");
      for (let ms = 0; ms < POOL_PERIOD_MS && !this.#finished; ms += 100) await sleep(100);
    }
    this.#pools.push({ sinceMs: Date.now(), excluded: [] });
  }

  #setPool(text: string): void {
    const { tree, root } = this.#host;
    tree.file("/etc/chipmux/pool.new", text);
    renameSync(`${root}/etc/chipmux/pool.new`, `${root}/etc/chipmux/pool`);
  }

  #checkStarts(): void {
    const starts = this.#linesOf("starts").map((line) => ({
      atMs: Number.parseFloat(line) * 1000,
      devices: line.split(/[ ,]/).slice(1),
    }));
    starts.sort((a, b) => a.atMs - b.atMs);
    this.tally.jobs = starts.length;
    let longestMs = 0;
    for (const [index, { atMs, devices }] of starts.entries()) {
      longestMs = Math.max(longestMs, atMs - (starts[index - 1]?.atMs ?? atMs));
      const pool = this.#pools.findLast(({ sinceMs }) => sinceMs < atMs);
      const poolAgeMs = Math.round(atMs - (pool?.sinceMs ?? atMs));
      if (poolAgeMs > GRANT_TO_START_MS && devices.some((id) => pool?.excluded.includes(id)))
        this.problems.push(`${devices} granted ${poolAgeMs} ms after the pool had excluded ${pool?.excluded}`);
    }
    this.tally["longest silence, ms"] = Math.round(longestMs);
    if (longestMs > LONGEST_SILENCE_MS) this.problems.push(`no job started for ${longestMs} ms`);
  }

  #linesOf(log: string): string[] {
    return readFileSync(`${this.#host.root}/home/${log}`, "utf8").split("\n").slice(0, -1);
  }

  #count(what: string): void {
    this.tally[what] = (this.tally[what] ?? 0) + 1;
  }
}

/** Runs that many jobs, and expects no double grant, no idle chip, no grant outside the pool and no stray process. */
export async function expectToSurviveStress(jobs: number): Promise<Record<string, number>> {
  const host = simulate("v6e-8");
  const stress = new Stress(host);
  await stress.run(jobs);
  expect(stress.problems).toEqual([]);
  expect(stress.missingFaults).toEqual([]);

  await expect.poll(() => host.processes()).toEqual([]);
  for (const uid of twoUsers.met ? [ADA, BOB] : [undefined]) {
    expect((await host.chipmux("run --chips 8 --no-wait", ["true"], { uid })).code).toBe(0);
  }
  expect(readdirSync(host.stateFolder).filter((name) => !name.endsWith(".draft"))).toEqual([]);
  return stress.tally;
}
