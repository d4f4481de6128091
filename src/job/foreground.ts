import { becomesTrue, settlesWithin } from "../common/async.js";
import { formatDuration } from "../common/duration.js";
import { ChipmuxError, errnoOf } from "../common/errors.js";
import { plural, truncate } from "../common/text.js";
import type { ProcessStat } from "../host/processes.js";
import { liveProcesses } from "../host/processes.js";
import type { ReapedChild, SpawnOptions } from "../host/spawn.js";
import type { Limits } from "./options.js";
import { ProcessTree } from "./process-tree.js";
import type { SignalRelay } from "./signal-relay.js";

/** Long enough for a `tee` or a worker pool to finish by itself once the command has gone. */
const SETTLE_MS = 500;

export interface Ending extends ReapedChild {
  timedOut: boolean;
}

/** A command that runs as if it had been started directly, until its whole process tree has ended. */
export class ForegroundCommand {
  readonly tree: ProcessTree;
  readonly ended: Promise<Ending>;
  readonly #limits: Limits;
  readonly #warn: (message: string) => void;
  #stopping?: Promise<void>;
  #spared: readonly ProcessStat[] = [];

  /** @param command If it blocks signals it is bubblewrap, and the command proper is its grandchild. */
  constructor(command: SpawnOptions, limits: Limits, relay: SignalRelay, warn: (message: string) => void) {
    this.#limits = limits;
    this.#warn = warn;
    this.tree = startTree(command);
    relay.forwardTo(() => this.#recipients(command.blockedSignals !== undefined));
    this.ended = this.#seeOut(relay);
  }

  /** Whether it is being stopped, or its first process has gone and the rest may not linger. */
  get isEnding(): boolean {
    return this.#stopping !== undefined || !(this.tree.leaderRunning || this.#limits.linger);
  }

  /** What the first process leaves behind is not stopped while any of these runs. `stop` still ends them. */
  spare(processes: readonly ProcessStat[]): void {
    this.#spared = processes;
  }

  /** Ends the whole tree. */
  stop(): Promise<void> {
    this.#stopping ??= this.tree.stop(this.#limits.graceMs, (survivors) =>
      this.#warn(`waiting for ${describe(survivors)} that cannot be killed; the lease lasts until then`),
    );
    return this.#stopping;
  }

  async #seeOut(relay: SignalRelay): Promise<Ending> {
    const { timeoutMs, linger } = this.#limits;
    let timedOut = false;
    const timeOut = () => {
      timedOut = true;
      this.#warn(`stopping the job: it has run for its limit of ${formatDuration(timeoutMs ?? 0)}`);
      void this.stop();
    };
    const timer = timeoutMs === undefined ? undefined : setTimeout(timeOut, timeoutMs);

    const exit = await this.tree.leaderExit;
    relay.dismissWitness();
    if (!linger) clearTimeout(timer);
    await becomesTrue(() => !this.#spared.some((spared) => liveProcesses.isRunning(spared)), Number.POSITIVE_INFINITY);
    if (!(await settlesWithin(this.tree.empty, SETTLE_MS)) && !this.#stopping) {
      const leftovers = describe(this.tree.members());
      // If the command has ended because it was told to, the user wants everything gone.
      const toldToEnd = Date.now() - (relay.received?.atMs ?? 0) < this.#limits.graceMs + SETTLE_MS;
      if (linger && !toldToEnd) {
        this.#warn(`the command has ended; the lease lasts until the end of ${leftovers}`);
      } else {
        const hint = linger === false && !toldToEnd ? "; --linger would wait for them" : "";
        this.#warn(`stopping ${leftovers} that the command left behind${hint}`);
        void this.stop();
      }
    }
    await this.tree.empty;
    clearTimeout(timer);
    relay.stopForwarding();
    return { ...exit, timedOut };
  }

  #recipients(sandboxed: boolean): ProcessStat[] {
    const { tree } = this;
    if (!tree.leaderRunning) return tree.members();
    if (!sandboxed) return [liveProcesses.stat(tree.leaderPid) ?? []].flat();
    const [init, ...inside] = liveProcesses.descendants([tree.leaderPid]);
    // The sandbox's init adopts orphans too; the command is its oldest child.
    return inside
      .filter(({ parentPid }) => parentPid === init?.pid)
      .sort((a, b) => a.startTick - b.startTick)
      .slice(0, 1);
  }
}

function startTree(command: SpawnOptions): ProcessTree {
  try {
    return new ProcessTree(command);
  } catch (error) {
    const { file, argv } = command;
    switch (errnoOf(error)) {
      // Like a shell, take a file with no #! line for a shell script.
      case "ENOEXEC":
        return new ProcessTree({ ...command, file: "/bin/sh", argv: ["sh", file, ...argv.slice(1)] });
      case "ENOENT": {
        const fix = "Check its #! line, which must not end in a carriage return.";
        throw new ChipmuxError("COMMAND_NOT_FOUND", `the interpreter of ${file} was not found`, fix, { cause: error });
      }
      default: {
        const fix = "Check its permissions, and this user's limits.";
        throw new ChipmuxError("NOT_EXECUTABLE", `${(error as Error).message}`, fix, { cause: error });
      }
    }
  }
}

function describe(processes: readonly ProcessStat[]): string {
  const names = truncate([...new Set(processes.map(({ name }) => name))].join(", "), 60);
  return `${plural(processes.length, "process", "processes")} (${names})`;
}
