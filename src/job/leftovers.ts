import { becomesTrue, settlesWithin } from "../common/async.js";
import { plural, truncate } from "../common/text.js";
import { liveProcesses, type ProcessStat } from "../host/processes.js";
import { signalExitCode } from "../host/signals.js";
import type { ProcessTree } from "./process-tree.js";

/** Long enough for a `tee` or a worker pool to finish by itself once the command has gone. */
export const SETTLE_MS = 500;
/** A leftover that ends by one of these has been dismissed, as with `kill $!`, and has not failed. */
const DISMISSED = (["SIGHUP", "SIGINT", "SIGPIPE", "SIGTERM"] as const).map(signalExitCode);
const MOST_PIDS_NAMED = 4;

/** The processes that outlive a command's first one. */
export class Leftovers {
  /** They do not begin to settle while any of these runs. */
  spared: readonly ProcessStat[] = [];
  readonly #tree: ProcessTree;
  readonly #sandboxed: boolean;
  #hasHadTimeToSettle = false;

  constructor(tree: ProcessTree, sandboxed: boolean) {
    this.#tree = tree;
    this.#sandboxed = sandboxed;
  }

  /** Gives them a moment to end by themselves, and says whether all have. */
  async settle(): Promise<boolean> {
    await becomesTrue(() => !this.spared.some((one) => liveProcesses.isRunning(one)), Number.POSITIVE_INFINITY);
    const haveEnded = await settlesWithin(this.#tree.empty, SETTLE_MS);
    this.#hasHadTimeToSettle = true;
    return haveEnded;
  }

  /** KILL is a dismissal only just as the command ends. Later, it is more likely to come from a want of memory. */
  isDismissal(exitCode: number): boolean {
    return DISMISSED.includes(exitCode) || (exitCode === signalExitCode("SIGKILL") && !this.#hasHadTimeToSettle);
  }

  describe(): string {
    const isSandbox = (name: string) => this.#sandboxed && name === "bwrap";
    return describeProcesses(this.#tree.members().filter(({ name, zombie }) => !zombie && !isSandbox(name)));
  }
}

/** Such as `2 processes (xz, tee; pids 41, 42)`. */
export function describeProcesses(processes: readonly ProcessStat[]): string {
  const names = truncate([...new Set(processes.map(({ name }) => name))].join(", "), 60);
  const pids = processes.slice(0, MOST_PIDS_NAMED).map(({ pid }) => pid);
  const more = processes.length > pids.length ? ", …" : "";
  return `${plural(processes.length, "process", "processes")} (${names}; ${pids.length > 1 ? "pids" : "pid"} ${pids.join(", ")}${more})`;
}
