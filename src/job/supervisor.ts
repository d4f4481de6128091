import { withoutUndefined } from "../common/collections.js";
import { shellJoin } from "../common/text.js";
import { requireExecutable } from "../host/executables.js";
import type { Environment } from "../host/host.js";
import type { Machine } from "../host/machine.js";
import { signalName } from "../host/signals.js";
import { raiseMemlockLimit } from "../host/spawn.js";
import { idsOf } from "../inventory/discovery.js";
import { acquire, type Grant, type Purpose } from "../lease/acquire.js";
import { showsUse } from "../lease/idle-watch.js";
import { type Request, resolveRequest } from "../lease/request.js";
import { ForegroundCommand } from "./foreground.js";
import type { Isolation } from "./isolate.js";
import {
  checkCommand,
  checkUseIsVisible,
  type JobOptions,
  type JobOutcome,
  type Limits,
  limitsOf,
  TIMED_OUT,
} from "./options.js";
import { SignalRelay } from "./signal-relay.js";
import { watchForTrespass } from "./trespass.js";

const UNUSED = 1;
/** Death by Ctrl-C, which can reach the job before it reaches us, or by a closed pipe. */
const INTERRUPTED = [130, 141];

export interface Launch {
  /** The job's descriptor → ours. */
  fds?: ReadonlyMap<number, number>;
  env?: Environment;
}

/** Turns this process into the keeper of one request: it waits in line, and runs jobs under what it is granted. */
export class Supervisor {
  readonly relay: SignalRelay;
  readonly #request: Request;
  readonly #limits: Limits;
  readonly #isolation?: Isolation;
  #running?: ForegroundCommand;
  #toldToStop = false;

  private constructor(request: Request, limits: Limits, isolation: Isolation | undefined, sharesGroup: boolean) {
    this.#request = request;
    this.#limits = limits;
    this.#isolation = isolation;
    this.relay = new SignalRelay(sharesGroup);
  }

  /** Throws for anything that is wrong with the request, before any waiting. */
  static async create(
    machine: Machine,
    options: JobOptions,
    { sharesGroup = false, forHold = false },
  ): Promise<Supervisor> {
    const limits = limitsOf(options);
    const request = await resolveRequest(machine, options, { isolated: options.isolate, forHold });
    checkUseIsVisible(options, request);
    const isolation = options.isolate ? await (await import("./isolate.js")).prepareIsolation(machine) : undefined;
    return new Supervisor(request, limits, isolation, sharesGroup);
  }

  /** Leases, runs the command, and releases. */
  async runJob(
    command: readonly string[],
    {
      onStart,
      fds,
      ...purpose
    }: Pick<Purpose, "id" | "onWait"> & Pick<Launch, "fds"> & { onStart?: (grant: Grant) => void },
  ): Promise<JobOutcome> {
    checkCommand(command);
    requireExecutable(command[0] as string, this.#request.machine.env);
    const grant = await this.acquire({ ...purpose, type: "job", command: shellJoin(command) });
    try {
      onStart?.(grant);
      return await this.execute(grant, command, { fds });
    } finally {
      grant.release();
    }
  }

  async acquire(purpose: Omit<Purpose, "signal" | "onQueued">): Promise<Grant> {
    const { relay } = this;
    try {
      return await acquire(this.#request, {
        durationMs: this.#limits.timeoutMs,
        graceMs: this.#limits.graceMs,
        reportsIdleness: true,
        ...purpose,
        signal: relay.abortSignal,
        onQueued: (place) => {
          relay.place = place;
        },
      });
    } finally {
      relay.place = undefined;
    }
  }

  /** Returns when the command's whole process tree has ended. */
  async execute(grant: Grant, command: readonly string[], launch: Launch): Promise<JobOutcome> {
    const { machine } = this.#request;
    const { attachment } = grant;
    const env = { ...grant.env, ...launch.env };
    const argv = this.#isolation?.wrap(command, grant, this.relay.signals) ?? command;
    // The job has the locks too, so that they outlive this process if it is killed.
    const fds = new Map([...(launch.fds ?? []), ...grant.fds.map((fd) => [fd, fd] as const)]);
    if (attachment.locksMemory) raiseMemlockLimit();

    const file = requireExecutable(argv[0] as string, env);
    const blockedSignals = this.#isolation && this.relay.signals;
    const spawn = { file, argv, env, fds, blockedSignals, cpus: attachment.cpus };
    this.#running = new ForegroundCommand(spawn, this.#limits, this.relay, (message) => machine.warn(message));
    const stopWatching = this.#isolation ? undefined : watchForTrespass(grant, this.#running.tree);
    const unused = await this.#stopsForDisuse(grant, this.#running);
    const { exitCode, signal, timedOut } = await this.#running.ended;
    this.#running = undefined;
    stopWatching?.();
    const failedByItself =
      exitCode !== 0 && !timedOut && !this.#toldToStop && !this.relay.received && !INTERRUPTED.includes(exitCode);
    return withoutUndefined({
      id: grant.id,
      devices: idsOf(grant.devices),
      exitCode: unused ? UNUSED : timedOut ? TIMED_OUT : exitCode,
      signal: signal === undefined ? undefined : signalName(signal),
      timedOut: timedOut && !unused,
      unused: unused || undefined,
      needsDiagnosis: unused || (failedByItself && grant.devices.some(showsUse)),
    });
  }

  async #stopsForDisuse(grant: Grant, job: ForegroundCommand): Promise<boolean> {
    const limitMs = this.#limits.requireUseMs;
    return limitMs !== undefined && (await import("./require-use.js")).requireUse(grant, job, limitMs);
  }

  /** Leaves the line, or ends the running job. */
  stop(): void {
    this.#toldToStop = true;
    this.relay.abortWait();
    void this.#running?.stop();
  }
}
