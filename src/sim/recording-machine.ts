import { basename } from "node:path";
import { messageOf } from "../common/errors.js";
import { type Answers, type Call, functionName } from "../host/answers.js";
import { CallArguments, noteAddress } from "../host/call-arguments.js";
import type { NativeLibrary, NodeUser } from "../host/host.js";
import { Machine } from "../host/machine.js";
import { Replay } from "../host/replay.js";

/** Notes what the vendors ask about and what they are told, so that a capture holds that and nothing else. */
export class RecordingMachine extends Machine {
  readonly touched = new Set<string>();
  readonly texts = new Map<string, string>();
  /** Thread → its process. */
  readonly threads = new Map<number, number>();
  /** Pid → the variables that were found in its environment. */
  readonly variables = new Map<number, Record<string, string>>();
  /** Why some calls are missing from the answers. */
  readonly omissions = new Set<string>();
  readonly #libraries = new Map<string, NativeLibrary & { calls: Call[] }>();
  readonly #openings: { path: string; calls: Call[] }[] = [];
  #finished?: Replay;

  /** From now on, calls get the answers that were recorded, so a driver that hangs is not waited for again. */
  finishRecordingCalls(): Answers {
    const nodes: Answers["nodes"] = {};
    // One opening after another, though they may have overlapped.
    for (const { path, calls } of this.#openings) nodes[path] = [...(nodes[path] ?? []), ...calls];
    const answers = {
      asker: { pid: this.ownPid, inPidNamespace: this.inPidNamespace },
      libraries: Object.fromEntries(Array.from(this.#libraries, ([name, { calls }]) => [name, calls])),
      nodes,
    };
    this.#finished = new Replay(answers);
    return answers;
  }

  override path(hostPath: string): string {
    this.touched.add(hostPath);
    return super.path(hostPath);
  }

  override read(path: string): string | undefined {
    const text = super.read(path);
    if (text !== undefined) this.texts.set(path, text);
    return text;
  }

  override processOf(threadId: number): ReturnType<Machine["processOf"]> {
    const owner = super.processOf(threadId);
    if (owner) this.threads.set(threadId, owner.pid);
    return owner;
  }

  override variableOf(pid: number, name: string): string | undefined {
    const value = super.variableOf(pid, name);
    if (value !== undefined) this.variables.set(pid, { ...this.variables.get(pid), [name]: value });
    return value;
  }

  override addressOf(bytes: Uint8Array): bigint {
    const address = super.addressOf(bytes);
    noteAddress(address, bytes);
    return address;
  }

  override library(name: string): NativeLibrary {
    if (this.#finished) return this.#finished.library(name);
    const real = super.library(name);
    const calls: Call[] = [];
    const library = this.#libraries.get(basename(name)) ?? {
      calls,
      call: (prototype, ...args) =>
        this.#record(calls, functionName(prototype), args, () => real.call(prototype, ...args)),
    };
    this.#libraries.set(basename(name), library);
    return library;
  }

  override async withNode<T>(path: string, use: NodeUser<T>): Promise<T> {
    if (this.#finished) return this.#finished.withNode(path, use);
    const opening = unanswered("open", []);
    const calls = [opening];
    this.#openings.push({ path, calls });
    const recordedUse: NodeUser<T> = (ioctl, clock) => {
      delete opening.error;
      return use(
        (request, argument) => this.#record(calls, "ioctl", [request, argument], () => ioctl(request, argument)),
        () => {
          const result = clock();
          calls.push({ function: "clock", given: [], result });
          return result;
        },
      );
    };
    return super.withNode(path, recordedUse).catch((error) => {
      if (opening.error) opening.error = messageOf(error).replace(this.root + path, path);
      throw error;
    });
  }

  async #record(calls: Call[], name: string, values: unknown[], send: () => Promise<number>): Promise<number> {
    const args = this.#describe(name, values);
    if (!args) return send();
    const call = unanswered(name, args.given);
    calls.push(call);
    try {
      const result = await send();
      if (result !== undefined && !Number.isFinite(result))
        call.error = this.#omit(name, "it does not return a number");
      else Object.assign(call, { error: undefined, result, wrote: args.changes() });
      return result;
    } catch (error) {
      call.error = messageOf(error);
      throw error;
    }
  }

  #describe(name: string, values: unknown[]): CallArguments | undefined {
    try {
      return new CallArguments(values);
    } catch (error) {
      return void this.#omit(name, messageOf(error));
    }
  }

  #omit(name: string, reason: string): string {
    const message = `the capture has no answer to ${name}, because ${reason}`;
    this.omissions.add(message);
    return message;
  }
}

/** A call stays so if its driver hangs. */
function unanswered(name: string, given: Call["given"]): Call {
  return { function: name, given, error: `${name} had not answered when this host was captured` };
}
