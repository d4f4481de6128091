import { basename } from "node:path";
import { liveProcesses, type ProcessStat } from "../host/processes.js";
import { ignoreSignal, maskIncludes, raiseUnhandled, signalProcess } from "../host/signals.js";
import { GroupWitness } from "./group-witness.js";

const ENDING: NodeJS.Signals[] = ["SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM"];
/** A job may take these for anything, such as a request for a checkpoint. Unhandled, they end a process too. */
const MESSAGES: NodeJS.Signals[] = ["SIGUSR1", "SIGUSR2", "SIGALRM"];
const JOB_CONTROL: NodeJS.Signals[] = ["SIGTSTP", "SIGCONT"];
const RETRY_MS = 10;

/** Who should get a signal that was meant for the job. Empty while the job is still starting. */
export type Recipients = () => ProcessStat[];

/** Whether a process has had a signal already, because that was sent to the group which it shares with us. */
export type HasHadIt = (member: ProcessStat) => boolean;

/** Deals with a signal in place of the relay, if it returns true. */
export type Interceptor = (signal: NodeJS.Signals, hasHadIt: HasHadIt) => boolean;

/** Makes signals act as they would on the bare command: they end a wait in the queue, and later go to the job. */
export class SignalRelay {
  readonly signals: readonly NodeJS.Signals[];
  /** The latest request to end. */
  received?: { signal: NodeJS.Signals; atMs: number };
  readonly #sharesGroup: boolean;
  #waiting = new AbortController();
  #job?: { recipients: Recipients; intercept?: Interceptor; witness?: GroupWitness };

  /** @param sharesGroup Whether a terminal or a parent may signal our process group as a whole. */
  constructor(sharesGroup: boolean) {
    this.#sharesGroup = sharesGroup;
    const nohup = startedWithHangupIgnored();
    if (nohup) ignoreSignal("SIGHUP");
    this.signals = [...ENDING, ...MESSAGES, ...JOB_CONTROL].filter((signal) => !(nohup && signal === "SIGHUP"));
    for (const signal of this.signals) process.on(signal, () => this.#handle(signal));
  }

  /** Aborts when a signal ends the wait. */
  get abortSignal(): AbortSignal {
    return this.#waiting.signal;
  }

  wasToldToEndWithin(ms: number): boolean {
    return this.received !== undefined && Date.now() - this.received.atMs < ms;
  }

  /** Whether a job that has just exited was cut short. After TERM, a save may take longer than any grace period. */
  hasEndedJob(graceMs: number): boolean {
    return this.received?.signal === "SIGTERM" || this.wasToldToEndWithin(graceMs);
  }

  abortWait(): void {
    this.#waiting.abort();
  }

  /** Forgets the signals of an earlier job. */
  reset(): void {
    if (this.#waiting.signal.aborted) this.#waiting = new AbortController();
    this.received = undefined;
  }

  forwardTo(recipients: Recipients, intercept?: Interceptor): void {
    this.#job = { recipients, intercept, witness: this.#sharesGroup ? new GroupWitness(this.signals) : undefined };
  }

  stopForwarding(): void {
    this.#job?.witness?.dismiss();
    this.#job = undefined;
  }

  #handle(signal: NodeJS.Signals): void {
    const toGroup = this.#job?.witness?.saw(signal) ?? false;
    if (ENDING.includes(signal) || (!this.#job && MESSAGES.includes(signal))) {
      this.received = { signal, atMs: Date.now() };
      if (!this.#job) this.abortWait();
    }
    const group = toGroup ? liveProcesses.stat(process.pid)?.processGroup : undefined;
    const hasHadIt: HasHadIt = ({ processGroup }) => processGroup === group;
    if (!this.#job?.intercept?.(signal, hasHadIt)) this.#forward(signal, hasHadIt);
    if (signal === "SIGTSTP") raiseUnhandled(signal);
  }

  #forward(signal: NodeJS.Signals, hasHadIt?: HasHadIt): void {
    const recipients = this.#job?.recipients();
    if (recipients?.length === 0) setTimeout(() => this.#forward(signal), RETRY_MS);
    for (const recipient of recipients ?? []) {
      if (!hasHadIt?.(recipient)) signalProcess(recipient, signal);
    }
  }
}

/**
 * Node resets ignored signals as it starts, so nohup has to be inferred: either the shell ran it to start us, or it
 * is further up and our parent has inherited its setting.
 */
export function startedWithHangupIgnored(): boolean {
  if (basename(process.env._ ?? "") === "nohup") return true;
  return maskIncludes(liveProcesses.statusField(process.ppid, "SigIgn"), "SIGHUP");
}
