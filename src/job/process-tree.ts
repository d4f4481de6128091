import { deferred, settlesWithin } from "../common/async.js";
import { liveProcesses, type ProcessStat } from "../host/processes.js";
import { askToStop, signalProcess } from "../host/signals.js";
import { becomeSubreaper, type ReapedChild, reapChild, type SpawnOptions, spawnProcess } from "../host/spawn.js";

const KILL_INTERVAL_MS = 50;
const UNKILLABLE_AFTER_MS = 5000;
const NEVER_MS = 2 ** 31 - 1;

/**
 * A command and everything that it starts. This process becomes their subreaper, so none can slip away by detaching,
 * and the tree is empty exactly when the kernel says that we have no child left. A process can own one at a time.
 */
export class ProcessTree {
  readonly leaderPid: number;
  readonly #leaderExit = deferred<ReapedChild>();
  readonly #empty = deferred();
  /** Children from before the command, such as the `tee` of a shell's `> >(tee log)`. They are not ours to end. */
  readonly #strangers: Set<number>;
  /** Signal listeners do not keep Node's event loop alive. */
  readonly #keepAlive: NodeJS.Timeout;
  #leaderRunning = true;

  constructor(command: SpawnOptions) {
    becomeSubreaper();
    let earlier = reapChild();
    while (typeof earlier === "object") earlier = reapChild();
    this.#strangers = new Set(earlier === "none" ? [] : liveProcesses.descendants([process.pid]).map(({ pid }) => pid));

    process.on("SIGCHLD", this.#reap);
    try {
      this.leaderPid = spawnProcess(command);
    } catch (error) {
      process.off("SIGCHLD", this.#reap);
      throw error;
    }
    this.#keepAlive = setInterval(() => {}, NEVER_MS);
  }

  /** The exit of the command's first process. */
  get leaderExit(): Promise<ReapedChild> {
    return this.#leaderExit.promise;
  }

  get leaderRunning(): boolean {
    return this.#leaderRunning;
  }

  get empty(): Promise<void> {
    return this.#empty.promise;
  }

  /** Parents first. */
  members(): ProcessStat[] {
    const foreign = new Set(this.#strangers);
    return liveProcesses.descendants([process.pid]).filter(({ pid, parentPid }) => {
      if (foreign.has(parentPid)) foreign.add(pid);
      return !foreign.has(pid);
    });
  }

  /** TERM, then KILL after `graceMs`. Returns only when the tree is empty, however long that takes. */
  async stop(graceMs: number, onUnkillable: (survivors: ProcessStat[]) => void): Promise<void> {
    for (const member of this.members()) askToStop(member);
    if (await settlesWithin(this.empty, graceMs)) return;
    // Repeated, because a process can fork between the listing and the signal.
    for (let waited = 0; waited < UNKILLABLE_AFTER_MS; waited += KILL_INTERVAL_MS) {
      for (const member of this.members()) signalProcess(member, "SIGKILL");
      if (await settlesWithin(this.empty, KILL_INTERVAL_MS)) return;
    }
    onUnkillable(this.members());
    await this.empty;
  }

  readonly #reap = (): void => {
    let child = reapChild();
    for (; typeof child === "object"; child = reapChild()) {
      this.#strangers.delete(child.pid);
      if (child.pid !== this.leaderPid || !this.#leaderRunning) continue;
      this.#leaderRunning = false;
      this.#leaderExit.resolve(child);
    }
    if (child === "running" && (this.#strangers.size === 0 || this.members().length > 0)) return;
    process.off("SIGCHLD", this.#reap);
    clearInterval(this.#keepAlive);
    this.#empty.resolve();
  };
}
