import { createInterface } from "node:readline";
import { settlesWithin } from "../../common/async.js";
import { packagePath } from "../../common/package.js";
import type { Environment } from "../../host/host.js";
import type { FromAgent, RankEnding, Task } from "../protocol.js";
import { ActorGuard } from "./actor-guard.js";
import { describeEnding, GuardedCommand, type Terms } from "./guarded.js";

export type Send = (message: FromAgent) => Promise<void>;
export type Reply = { value: string } | { thrown: string };

interface Caller {
  process: GuardedCommand;
  replies: AsyncIterator<string>;
}

/** One rank of a host, which does one task at a time. */
export class Rank {
  readonly #rank: number;
  readonly #terms: Terms;
  readonly #send: Send;
  #command?: GuardedCommand;
  /** Kept between calls, for its state. */
  #caller?: Caller;
  #call?: Promise<void>;
  #actor?: ActorGuard;

  constructor(rank: number, terms: Terms, send: Send) {
    this.#rank = rank;
    this.#terms = terms;
    this.#send = send;
  }

  async runCommand(command: readonly string[], env: Environment): Promise<void> {
    this.#command = this.#launch(command, env);
    const ending = await this.#command.exited;
    if (ending.exitCode !== 0) this.#fail(ending);
    await this.#command.ended;
    await this.#send({ type: "result", rank: this.#rank, ...ending });
  }

  callFunction(task: Task, env: Environment): Promise<void> {
    this.#caller ??= this.#startCaller(env);
    this.#call = this.#callIn(this.#caller, task);
    return this.#call;
  }

  /** For a rank that Ray starts. Its result says which variables to change, and how to come under its guard. */
  async guardActor(changes: Record<string, string | null>): Promise<void> {
    this.#actor = new ActorGuard(this.#terms);
    await this.#send({
      type: "result",
      rank: this.#rank,
      exitCode: 0,
      value: { changes, ...(await this.#actor.ready) },
    });
  }

  giveNotice(signal: NodeJS.Signals): void {
    for (const process of [this.#command, this.#caller?.process, this.#actor]) process?.giveNotice(signal);
  }

  /** Ends the task. A function gets the grace period to return, since stopping it costs the rank its state. */
  async stop(): Promise<void> {
    void this.#command?.stop();
    void this.#actor?.stop();
    if (this.#call && !(await settlesWithin(this.#call, this.#terms.graceMs))) await this.#caller?.process.stop();
  }

  /** @param graceMs In place of the run's own. */
  async close(graceMs?: number): Promise<void> {
    await Promise.all([this.#command, this.#caller?.process, this.#actor].map((process) => process?.stop(graceMs)));
  }

  #launch(command: readonly string[], env: Environment, takesCalls = false): GuardedCommand {
    return new GuardedCommand({
      ...this.#terms,
      command,
      env,
      takesCalls,
      linger: this.#terms.linger && !takesCalls,
      onOutput: (stream, text) => this.#send({ type: "output", rank: this.#rank, stream, text }),
    });
  }

  #startCaller(env: Environment): Caller {
    const started = this.#launch([process.execPath, packagePath("dist", "slice-calls.js")], env, true);
    // Its death is reported as an exit.
    const lines = createInterface(started.calls.on("error", () => {})).on("error", () => {});
    return { process: started, replies: lines[Symbol.asyncIterator]() };
  }

  async #callIn({ process, replies }: Caller, task: Task): Promise<void> {
    process.calls.write(`${JSON.stringify(task)}\n`);
    const line = await replies.next().catch(() => undefined);
    const reply: Reply | undefined = line?.value && JSON.parse(line.value);
    if (reply && "value" in reply) return this.#send({ type: "result", rank: this.#rank, exitCode: 0, ...reply });
    const ending = reply ? { exitCode: 1 } : await process.ended;
    if (!reply) this.#caller = undefined;
    this.#fail(ending, reply?.thrown);
    await this.#send({ type: "result", rank: this.#rank, ...ending });
  }

  #fail(ending: RankEnding, what = describeEnding(ending)): void {
    void this.#send({ type: "failing", rank: this.#rank, what, ...ending });
  }
}
