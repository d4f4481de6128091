import { formatDuration } from "../common/duration.js";
import { liveProcesses, type ProcessStat } from "../host/processes.js";
import { signalNumber } from "../host/signals.js";
import type { ReapedChild, SpawnOptions } from "../host/spawn.js";
import { askAllToStop } from "../host/stopping.js";
import type { Cancellation } from "../inventory/record.js";
import type { CommandEnding } from "./ending.js";
import { describeProcesses, Leftovers, SETTLE_MS } from "./leftovers.js";
import type { Limits } from "./limits.js";
import type { ProcessTree } from "./process-tree.js";
import type { HasHadIt, SignalRelay } from "./signal-relay.js";
import { startTree } from "./start-tree.js";

/** How a command that runs under a lease learns of a stop, and passes it on. */
export interface StopChannel {
  /** What `cancel` has asked for, if that is where a TERM has come from. */
  cancellation(): Cancellation | undefined;
  /** Hands the stop to any supervisors among the members, and returns those that are left to be sent TERM. */
  delegate(members: ProcessStat[], cancellation?: Cancellation): ProcessStat[];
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
  readonly #leftovers: Leftovers;
  readonly #findings: Omit<CommandEnding, keyof ReapedChild> = { timedOut: false };
  #phase: "running" | "settling" | "lingering" | "stopping" = "running";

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
    this.#leftovers = new Leftovers(this.tree, this.#sandboxed);
    // In a sandbox its init collects the leftovers, and exits with the command's own code.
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
    this.#leftovers.spared = processes;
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

  /** TERM to the whole tree, and KILL after the grace period. A second call can only set a new grace period. */
  stop({ by, graceMs }: Cancellation = {}): Promise<void> {
    const cancellation = { by, graceMs: graceMs ?? this.#limits.graceMs };
    const isFirst = this.#phase !== "stopping";
    if (isFirst) this.#terminate(this.tree.members(), cancellation);
    if (isFirst || graceMs !== undefined) this.#killAfter(cancellation.graceMs);
    return this.tree.empty;
  }

  #terminate(members: ProcessStat[], cancellation?: Cancellation, hasHadIt?: HasHadIt): void {
    askAllToStop((this.#channel?.delegate(members, cancellation) ?? members).filter((member) => !hasHadIt?.(member)));
  }

  #killAfter(graceMs: number): void {
    this.#phase = "stopping";
    this.tree.killAfter(graceMs, (survivors) =>
      this.#warn(`waiting for ${describeProcesses(survivors)} that cannot be killed; the lease lasts until then`),
    );
  }

  /** @returns Whether the signal has been dealt with. */
  #intercept(signal: NodeJS.Signals, hasHadIt: HasHadIt): boolean {
    const cancellation = signal === "SIGTERM" ? this.#channel?.cancellation() : undefined;
    // What a shell has put in the background ignores Ctrl-C, so nothing else would end the wait for it.
    const endsLingering = this.#phase === "lingering" && ["SIGINT", "SIGQUIT", "SIGTERM"].includes(signal);
    if (cancellation || endsLingering) this.cancel(cancellation ?? {});
    else if (signal === "SIGTERM") {
      // Every process gets it, since a script would not pass it on. No deadline is set: the sender decides when to
      // kill.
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

    const hasSettled = await this.#leftovers.settle();
    if (!hasSettled && this.#phase === "lingering") {
      this.#warn(
        `the command has ended; waiting for ${this.#leftovers.describe()} that it left running, which --no-linger would stop`,
      );
    } else if (!hasSettled && this.#phase === "settling") {
      this.#warn(`stopping ${this.#leftovers.describe()} that the command left behind`);
      // They have had their TERM, and a second would cut a save short.
      if (toldToEnd && received?.signal === "SIGTERM") this.#killAfter(graceMs);
      else void this.stop();
    }
    await this.tree.empty;
  }

  #noteLeftover({ exitCode }: ReapedChild, { received }: SignalRelay): void {
    const hasFailed = exitCode !== 0 && (received || !this.#leftovers.isDismissal(exitCode));
    if (hasFailed && !this.isEnding) this.#findings.leftoverExitCode ??= exitCode;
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
