import { withoutUndefined } from "../common/collections.js";
import { passAsWaiter } from "../host/cleared-processes.js";
import { requireExecutable } from "../host/executables.js";
import type { Environment } from "../host/host.js";
import { requireSpareDescriptors } from "../host/limits.js";
import type { Machine } from "../host/machine.js";
import { signalExitCode, signalName } from "../host/signals.js";
import { raiseMemlockLimit } from "../host/spawn.js";
import { isTerminal } from "../host/terminal.js";
import { ownUid, userName } from "../host/users.js";
import { idsOf } from "../inventory/discovery.js";
import { acquire } from "../lease/acquire.js";
import { delegateStop, findClaim } from "../lease/cancel.js";
import type { Grant } from "../lease/grant.js";
import { showsUse } from "../lease/idle-watch.js";
import type { WaitStatus } from "../lease/options.js";
import { describeWork, type Purpose } from "../lease/purpose.js";
import { type Avoidance, type Request, resolveRequest, withAvoidance } from "../lease/request.js";
import { type CommandEnding, exitCodeOf } from "./ending.js";
import { ForegroundCommand } from "./foreground.js";
import { appointHeir } from "./heir.js";
import type { Isolation } from "./isolate.js";
import type { Limits } from "./limits.js";
import type { JobOptions } from "./options.js";
import { type JobOutcome, TIMED_OUT } from "./outcome.js";
import { type Prepared, prepareJob } from "./prepare.js";
import { SignalRelay } from "./signal-relay.js";
import { watchForTrespass } from "./trespass.js";

/** The exit code of a job that `requireUse` has stopped. */
const UNUSED = 1;
/** For the companions, and for finding and signalling the job's processes. */
const SPARE_DESCRIPTORS = 5;
/** Death by Ctrl-C, which can reach the job before it reaches us, or by a closed pipe. */
const INTERRUPTED = [130, 141];

export interface Launch {
  /** The job's descriptor → ours. */
  fds?: ReadonlyMap<number, number>;
  env?: Environment;
}

/**
 * Turns this process into the keeper of one request: it waits in the queue, and runs commands under what it is granted.
 */
export class Supervisor {
  readonly relay: SignalRelay;
  readonly machine: Machine;
  readonly options: JobOptions;
  readonly limits: Limits;
  #request: Request;
  readonly #isolation?: Isolation;
  readonly #sharesGroup: boolean;
  #running?: { job: ForegroundCommand; grant: Grant };

  private constructor({ request, limits, isolation }: Prepared, options: JobOptions, sharesGroup: boolean) {
    this.machine = request.machine;
    this.options = options;
    this.limits = limits;
    this.#request = request;
    this.#isolation = isolation;
    this.#sharesGroup = sharesGroup;
    this.relay = new SignalRelay(sharesGroup);
  }

  static async create(
    machine: Machine,
    options: JobOptions,
    { sharesGroup = false, forHold = false },
  ): Promise<Supervisor> {
    return new Supervisor(await prepareJob(machine, options, forHold), options, sharesGroup);
  }

  /** Whether what a successful command leaves running is waited for. */
  get lingers(): boolean {
    return this.limits.linger !== "never";
  }

  async acquire(purpose: Purpose, avoidance?: Avoidance): Promise<Grant> {
    let stopPassingAsWaiter: (() => void) | undefined;
    const onWait = (status: WaitStatus) => {
      stopPassingAsWaiter ??= passAsWaiter();
      purpose.onWait?.(status);
    };
    try {
      const { timeoutMs: durationMs, graceMs } = this.limits;
      const { abortSignal } = this.relay;
      const signal = purpose.signal ? AbortSignal.any([abortSignal, purpose.signal]) : abortSignal;
      await this.#resolveAgainIfHoldEnded();
      const request = withAvoidance(this.#request, avoidance);
      return await acquire(request, { durationMs, graceMs, reportsIdleness: true, ...purpose, onWait, signal });
    } finally {
      stopPassingAsWaiter?.();
    }
  }

  /** Has a lease that is being used again say what it is running now. */
  reassign({ lease }: Grant, work: Pick<Purpose, "command" | "job">): void {
    lease.file.update(describeWork({ ...work, durationMs: this.limits.timeoutMs }));
  }

  /** Returns when the command's whole process tree has ended. It throws only if the command has not been started. */
  async execute(grant: Grant, command: readonly string[], launch: Launch): Promise<JobOutcome> {
    const job = this.#start(grant, command, launch);
    this.#running = { job, grant };
    const stopTiming = grant.lease.whenTimeIsUp((limitMs) => job.timeOut(limitMs));
    const dismissHeir = appointHeir(grant, this.#isolation !== undefined);
    const stopWatching = this.#isolation ? undefined : watchForTrespass(grant, job.tree);
    const unused = await this.#stopIfUnused(grant, job);
    const ending = await job.ended;
    this.#running = undefined;
    stopTiming();
    stopWatching?.();
    dismissHeir();
    return this.#judge(grant, ending, unused);
  }

  /** Leaves the queue, or ends the running job, on behalf of this user. */
  stop(): void {
    this.relay.abortWait();
    const { job, grant } = this.#running ?? {};
    job?.cancel(grant?.lease.file.cancellation() ?? { by: userName(ownUid()) });
  }

  /** A job that was submitted inside a hold may come to its turn, or to a retry, after the hold has ended. */
  async #resolveAgainIfHoldEnded(): Promise<void> {
    const { enclosing, isolated } = this.#request;
    if (enclosing?.record?.type === "hold" && !findClaim(this.machine, enclosing.id))
      this.#request = await resolveRequest(this.machine, this.options, { isolated });
  }

  #start(grant: Grant, command: readonly string[], launch: Launch): ForegroundCommand {
    const { id, attachment, lease } = grant;
    const { machine } = this;
    requireSpareDescriptors(SPARE_DESCRIPTORS);
    // Python keeps what it prints to a file or a pipe in a buffer, which is lost when it is killed.
    const unbuffered = launch.fds?.has(1) || !isTerminal(1) ? { PYTHONUNBUFFERED: "1" } : {};
    const env = { ...unbuffered, ...grant.env, ...launch.env };
    const argv = this.#isolation?.wrap(command, grant, this.relay.signals) ?? command;
    // The job has the locks too, so that they outlive this process if it is killed.
    const fds = new Map([...(launch.fds ?? []), ...lease.fds.map((fd) => [fd, fd] as const)]);
    if (attachment.locksMemory) raiseMemlockLimit();

    const file = requireExecutable(argv[0] as string, env);
    const blockedSignals = this.#isolation && this.relay.signals;
    const spawn = { file, argv, env, fds, blockedSignals, cpus: attachment.cpus, lineage: id };
    return new ForegroundCommand(spawn, this.limits, this.relay, (message) => machine.warn(message), {
      cancellation: () => lease.file.cancellation(),
      delegate: (members, cancellation) => delegateStop(machine, members, cancellation, id),
    });
  }

  async #stopIfUnused(grant: Grant, job: ForegroundCommand): Promise<boolean> {
    const limitMs = this.limits.requireUseMs;
    return limitMs !== undefined && (await import("./require-use.js")).requireUse(grant, job, limitMs);
  }

  #judge(grant: Grant, ending: CommandEnding, unused: boolean): JobOutcome {
    const { exitCode, signal, timedOut, leftoverExitCode } = ending;
    const { received } = this.relay;
    // A signal to a job in the background counts as a cancellation, or nobody would learn that it was cut short.
    const cancelled = ending.cancelled ?? (!this.#sharesGroup && received ? {} : undefined);
    // A job that is cancelled is no success, even if it exits with 0.
    const ownCode = cancelled ? exitCode || signalExitCode(received?.signal ?? "SIGTERM") : exitCodeOf(ending);
    const failedByItself = exitCode !== 0 && !timedOut && !cancelled && !received && !INTERRUPTED.includes(exitCode);
    if (leftoverExitCode && exitCode === 0) {
      this.machine.warn(`a process that the command left running has failed, with exit code ${leftoverExitCode}`);
    }
    return withoutUndefined({
      id: grant.id,
      devices: idsOf(grant.devices),
      exitCode: unused ? UNUSED : timedOut ? TIMED_OUT : ownCode,
      signal: signal === undefined ? undefined : signalName(signal),
      timedOut: timedOut && !unused,
      unused: unused || undefined,
      cancelled: cancelled && true,
      cancelledBy: cancelled?.by,
      leftoverExitCode,
      interrupted: ending.interrupted,
      needsDiagnosis: unused || (failedByItself && grant.devices.some(showsUse)),
    });
  }
}
