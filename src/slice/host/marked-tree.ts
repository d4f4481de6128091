import { randomInt } from "node:crypto";
import { becomesTrue } from "../../common/async.js";
import { liveProcesses, type ProcessStat } from "../../host/processes.js";
import { askToStop, signalProcess } from "../../host/signals.js";

const KILL_INTERVAL_MS = 50;

/** Too large for anybody to have chosen as a limit, and too random to be another rank's. */
export function newMark(): number {
  return randomInt(2 ** 40, 2 ** 47);
}

/**
 * A rank that Ray has started, and all that it starts. No process of ours is their ancestor, so they are known by a
 * mark, which the rank sets as its limit on file locks. Linux enforces no such limit, and passes it on through `fork`,
 * `setsid`, an emptied environment and the rank's own death.
 */
export class MarkedTree {
  readonly #limit: RegExp;

  constructor(mark: number) {
    this.#limit = new RegExp(`^Max file locks +${mark} `, "m");
  }

  /** Oldest first, and so parents first. */
  members(): ProcessStat[] {
    return liveProcesses
      .pids()
      .filter((pid) => this.#limit.test(liveProcesses.read(`${pid}/limits`) ?? ""))
      .flatMap((pid) => liveProcesses.stat(pid) ?? [])
      .filter(({ zombie }) => !zombie)
      .sort((a, b) => a.startTick - b.startTick || a.pid - b.pid);
  }

  /** TERM, then KILL after `graceMs`. Returns only when none is left. */
  async stop(graceMs: number): Promise<void> {
    for (const member of this.members()) askToStop(member);
    const isEmpty = () => this.members().length === 0;
    for (let patienceMs = graceMs; !(await becomesTrue(isEmpty, patienceMs)); patienceMs = KILL_INTERVAL_MS)
      for (const member of this.members()) signalProcess(member, "SIGKILL");
  }
}
