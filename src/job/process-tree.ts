import { deferred } from "../common/async.js";
import { liveProcesses, type ProcessStat, pidsBelow } from "../host/processes.js";
import { signalProcess } from "../host/signals.js";
import { becomeSubreaper, type ReapedChild, reapChild, type SpawnOptions, spawnProcess } from "../host/spawn.js";
import { askAllToStop } from "../host/stopping.js";
import { companions } from "./companion.js";

const KILL_INTERVAL_MS = 50;
const UNKILLABLE_AFTER_MS = 5000;
const NEVER_MS = 2 ** 31 - 1;

/**
 * A command and everything that it starts. This process becomes their subreaper, so none can slip away by detaching,
 * and the tree is empty exactly when the kernel says that we have no child left. A process can own one at a time.
 */
export class ProcessTree {
  readonly leaderPid: number;
  /** Hears of the end of each process that has outlived the first. */
  onLeftoverExit?: (child: ReapedChild) => void;
  readonly #leaderExit = deferred<ReapedChild>();
  readonly #empty = deferred();
  /** Children from before the command, such as the `tee` of a shell's `> >(tee log)`. They are not ours to end. */
  readonly #strangers: Set<number>;
  /** Signal listeners do not keep Node's event loop alive. */
  readonly #keepAlive: NodeJS.Timeout;
  #killing?: NodeJS.Timeout;
  #leaderRunning = true;
  #isEmpty = false;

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

  get isEmpty(): boolean {
    return this.#isEmpty;
  }

  /** Parents first. */
  members(): ProcessStat[] {
    const foreign = new Set([...this.#strangers, ...[...companions].map(({ pid }) => pid)]);
    const all = liveProcesses.descendants([process.pid]);
    const belowForeign = pidsBelow(foreign, all);
    return all.filter(({ pid }) => !foreign.has(pid) && !belowForeign.has(pid));
  }

  /** TERM, then KILL after `graceMs`. Returns only when the tree is empty, however long that takes. */
  stop(graceMs: number, onUnkillable: (survivors: ProcessStat[]) => void): Promise<void> {
    askAllToStop(this.members());
    this.killAfter(graceMs, onUnkillable);
    return this.empty;
  }

  /** Replaces any earlier deadline. */
  killAfter(graceMs: number, onUnkillable: (survivors: ProcessStat[]) => void): void {
    // Repeated, because a process can fork between the listing and the signal.
    const kill = (waitedMs: number) => {
      const members = this.members();
      for (const member of members) signalProcess(member, "SIGKILL");
      if (waitedMs >= UNKILLABLE_AFTER_MS) onUnkillable(members);
      else this.#killing = setTimeout(kill, KILL_INTERVAL_MS, waitedMs + KILL_INTERVAL_MS);
    };
    clearTimeout(this.#killing);
    if (!this.#isEmpty) this.#killing = setTimeout(kill, graceMs, 0);
  }

  readonly #reap = (): void => {
    const hadLeader = this.#leaderRunning;
    const hasChildren = this.#collect();
    if (this.#leaderRunning) return;
    if (hasChildren && (!hadLeader || this.#hasChildrenBesideCompanions()) && this.members().length > 0) return;
    process.off("SIGCHLD", this.#reap);
    clearInterval(this.#keepAlive);
    clearTimeout(this.#killing);
    this.#isEmpty = true;
    this.#empty.resolve();
  };

  /** Reaps every child that has exited. Returns whether any is left. */
  #collect(): boolean {
    const ended: ReapedChild[] = [];
    let child = reapChild();
    for (; typeof child === "object"; child = reapChild()) ended.push(child);
    const leader = this.#leaderRunning ? ended.find(({ pid }) => pid === this.leaderPid) : undefined;
    if (leader) {
      this.#leaderRunning = false;
      this.#leaderExit.resolve(leader);
    }
    for (const other of ended.filter((one) => one !== leader)) {
      const companion = [...companions].find(({ pid }) => pid === other.pid);
      if (companion) {
        companion.forget();
        // One that has exited by itself would only do so again.
        if (other.signal !== undefined) companion.start();
      } else if (!this.#strangers.delete(other.pid) && !this.#leaderRunning) this.onLeftoverExit?.(other);
    }
    return child === "running";
  }

  /** Killing the companions lets the kernel answer, which is far quicker than reading every process of the host. */
  #hasChildrenBesideCompanions(): boolean {
    for (const companion of companions) companion.kill();
    const hasChildren = this.#collect();
    if (hasChildren) for (const companion of companions) companion.start();
    return hasChildren;
  }
}
