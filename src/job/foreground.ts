import { becomesTrue, settlesWithin } from "../common/async.js";
import { formatDuration } from "../common/duration.js";
import { plural, truncate } from "../common/text.js";
import { liveProcesses, type ProcessStat } from "../host/processes.js";
import { signalExitCode, signalNumber } from "../host/signals.js";
import type { ReapedChild, SpawnOptions } from "../host/spawn.js";
import { askAllToStop } from "../host/stopping.js";
import type { Cancellation } from "../inventory/record.js";
import type { CommandEnding } from "./ending.js";
import type { Limits } from "./options.js";
import type { ProcessTree } from "./process-tree.js";
import type { HasHadIt, SignalRelay } from "./signal-relay.js";
import { startTree } from "./start-tree.js";

/** Long enough for a `tee` or a worker pool to finish by itself once the command has gone. */
const SETTLE_MS = 500;
/** A leftover that ends by one of these has been dismissed, as with `kill $!`, and has not failed. */
const DISMISSED = (["SIGHUP", "SIGINT", "SIGPIPE", "SIGTERM"] as const).map(signalExitCode);
const MOST_PIDS_NAMED = 4;

/** How a command that runs under a lease learns of a stop, and passes it on. */
export interface StopChannel {
  /** What `cancel` has asked for, if that is where a TERM has come from. */
  cancellation(): Cancellation | undefined;
  /** Hands the stop to any supervisors among the members, and returns those that are left to be sent TERM. */
  delegate(members: ProcessStat[], order?: Cancellation): ProcessStat[];
}

/** A command that runs as if it had been started directly, until its whole process tree has ended. */
export class ForegroundCommand {
  readonly tree: ProcessTree;
  readonly ended: Promise<CommandEnding>;
  readonly #limits: Limits;
  readonly #warn: (message: string) => void;
  readonly #channel?: StopChannel;
  /** It is bubblewrap, and the command proper is its grandchild. */
  readonly #sandboxed: boolean;
  readonly #findings: Omit<CommandEnding, keyof ReapedChild> = { timedOut: false };
  #phase: "running" | "settling" | "lingering" | "stopping" = "running";
  #hasSettled = false;
  #spared: readonly ProcessStat[] = [];

  constructor(
    command: SpawnOptions,
    limits: Limits,
    relay: SignalRelay,
    warn: (message: string) => void,
    channel?: StopChannel,
  ) {
    this.#limits = limits;
    this.#warn = warn;
    this.#channel = channel;
    this.#sandboxed = command.blockedSignals !== undefined;
    this.tree = startTree(command);
    // In a sandbox its init collects them, and exits with the command's own code.
    if (!this.#sandboxed) this.tree.onLeftoverExit = (child) => this.#noteLeftover(child, relay);
    relay.forwardTo(
      () => this.#recipients(),
      (signal, hasHadIt) => this.#intercept(signal, hasHadIt),
    );
    this.ended = this.#seeOut(relay);
  }

  /** Whether it is being stopped, or its first process has gone and the rest may not linger. */
  get isEnding(): boolean {
    return this.#phase === "stopping" || this.#phase === "settling";
  }

  /** What the first process leaves behind is not stopped while any of these runs. `stop` still ends them. */
  spare(processes: readonly ProcessStat[]): void {
    this.#spared = processes;
  }

  /** Stops it on somebody's behalf, so that it is no success however it exits. */
  cancel(cancellation: Cancellation): void {
    if (this.tree.isEmpty) return;
    this.#findings.cancelled ??= cancellation;
    void this.stop(cancellation);
  }

  timeOut(limitMs: number): void {
    if (this.isEnding) return;
    this.#findings.timedOut = true;
    this.#warn(`stopping the job: it has run for its limit of ${formatDuration(limitMs)}`);
    void this.stop();
  }

  /** TERM to the whole tree, and KILL after the grace period. Asking again changes only a grace period that is given. */
  stop({ by, graceMs }: Cancellation = {}): Promise<void> {
    const order = { by, graceMs: graceMs ?? this.#limits.graceMs };
    const isFirst = this.#phase !== "stopping";
    if (isFirst) this.#terminate(this.tree.members(), order);
    if (isFirst || graceMs !== undefined) this.#killAfter(order.graceMs);
    return this.tree.empty;
  }

  #terminate(members: ProcessStat[], order?: Cancellation, hasHadIt?: HasHadIt): void {
    askAllToStop((this.#channel?.delegate(members, order) ?? members).filter((member) => !hasHadIt?.(member)));
  }

  #killAfter(graceMs: number): void {
    this.#phase = "stopping";
    this.tree.killAfter(graceMs, (survivors) =>
      this.#warn(`waiting for ${describe(survivors)} that cannot be killed; the lease lasts until then`),
    );
  }

  /** @returns Whether the signal has been dealt with. */
  #intercept(signal: NodeJS.Signals, hasHadIt: HasHadIt): boolean {
    const cancellation = signal === "SIGTERM" ? this.#channel?.cancellation() : undefined;
    // What a shell has put in the background ignores Ctrl-C, so nothing else would end the wait for it.
    const endsLingering = this.#phase === "lingering" && ["SIGINT", "SIGQUIT", "SIGTERM"].includes(signal);
    if (cancellation || endsLingering) this.cancel(cancellation ?? {});
    else if (signal === "SIGTERM") {
      // A script would keep it from the program that can save. Its sender decides when to kill.
      this.#terminate(this.tree.members(), undefined, hasHadIt);
    }
    return endsLingering || signal === "SIGTERM";
  }

  async #seeOut(relay: SignalRelay): Promise<CommandEnding> {
    const exit = await this.tree.leaderExit;
    // A Ctrl-C can reach the command before it reaches us.
    if (exit.signal === signalNumber("SIGINT") || relay.hasEndedJob(this.#limits.graceMs + SETTLE_MS))
      this.#findings.interrupted = true;
    if (!this.tree.isEmpty) await this.#seeOutLeftovers(exit, relay);
    relay.stopForwarding();
    return { ...exit, ...this.#findings };
  }

  async #seeOutLeftovers({ exitCode }: ReapedChild, relay: SignalRelay): Promise<void> {
    const { linger, graceMs } = this.#limits;
    const { received } = relay;
    // If the command has ended because it was told to, the user wants everything gone.
    const toldToEnd = relay.wasToldToEndWithin(graceMs + SETTLE_MS);
    const mayLinger = !toldToEnd && (linger === "always" || (linger === "afterSuccess" && exitCode === 0));
    if (this.#phase === "running") this.#phase = mayLinger ? "lingering" : "settling";
    await becomesTrue(() => !this.#spared.some((spared) => liveProcesses.isRunning(spared)), Number.POSITIVE_INFINITY);

    const hasSettled = await settlesWithin(this.tree.empty, SETTLE_MS);
    this.#hasSettled = true;
    if (!hasSettled && this.#phase === "lingering") {
      this.#warn(
        `the command has ended; waiting for ${this.#describeLeftovers()} that it left running, which --no-linger would stop`,
      );
    } else if (!hasSettled && this.#phase === "settling") {
      this.#warn(`stopping ${this.#describeLeftovers()} that the command left behind`);
      // They have had their TERM, and a second would cut a save short.
      if (toldToEnd && received?.signal === "SIGTERM") this.#killAfter(graceMs);
      else void this.stop();
    }
    await this.tree.empty;
  }

  #noteLeftover({ exitCode }: ReapedChild, { received }: SignalRelay): void {
    // KILL counts only as the command ends. Later, it is more likely to come from a want of memory.
    const isDismissal = DISMISSED.includes(exitCode) || (exitCode === signalExitCode("SIGKILL") && !this.#hasSettled);
    if (exitCode !== 0 && (received || !isDismissal) && !this.isEnding) this.#findings.leftoverExitCode ??= exitCode;
  }

  #describeLeftovers(): string {
    return describe(
      this.tree.members().filter(({ name, zombie }) => !zombie && !(this.#sandboxed && name === "bwrap")),
    );
  }

  #recipients(): ProcessStat[] {
    const { tree } = this;
    if (!tree.leaderRunning) return tree.members();
    if (!this.#sandboxed) return [liveProcesses.stat(tree.leaderPid) ?? []].flat();
    const [init, ...inside] = liveProcesses.descendants([tree.leaderPid]);
    // The sandbox's init adopts orphans too; the command is its oldest child.
    return inside
      .filter(({ parentPid }) => parentPid === init?.pid)
      .sort((a, b) => a.startTick - b.startTick)
      .slice(0, 1);
  }
}

/** Such as `2 processes (xz, tee; pids 41, 42)`. */
function describe(processes: readonly ProcessStat[]): string {
  const names = truncate([...new Set(processes.map(({ name }) => name))].join(", "), 60);
  const pids = processes.slice(0, MOST_PIDS_NAMED).map(({ pid }) => pid);
  const more = processes.length > pids.length ? ", …" : "";
  return `${plural(processes.length, "process", "processes")} (${names}; ${pids.length > 1 ? "pids" : "pid"} ${pids.join(", ")}${more})`;
}
