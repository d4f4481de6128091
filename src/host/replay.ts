import { basename } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { type Answers, type Call, contentsOf, functionName } from "./answers.js";
import { CallArguments } from "./call-arguments.js";
import type { NativeLibrary, NodeUser } from "./host.js";

type FindOpeners = (node: string) => number[];

/** Takes the place of every library and device node, and gives these answers instead. */
export class Replay {
  readonly #answers: Answers;
  readonly #findOpeners: FindOpeners;
  readonly #libraries = new Map<string, NativeLibrary>();

  constructor(answers: Answers, findOpeners: FindOpeners = () => []) {
    this.#answers = answers;
    this.#findOpeners = findOpeners;
    for (const [name, calls] of Object.entries(this.#answers.libraries)) {
      const script = new Script(calls, findOpeners);
      this.#libraries.set(name, { call: async (prototype, ...args) => script.demand(functionName(prototype), args) });
    }
  }

  get asker(): Answers["asker"] {
    return this.#answers.asker;
  }

  library(name: string): NativeLibrary {
    const library = this.#libraries.get(basename(name));
    if (!library) throw new Error(`${name} is not on this simulated host`);
    return library;
  }

  /** Each opening starts from the node's first answers. A request with none fails, as it would on a plain file. */
  async withNode<T>(path: string, use: NodeUser<T>): Promise<T> {
    const script = new Script(this.#answers.nodes[path] ?? [], this.#findOpeners);
    script.ask("open", []);
    return use(
      async (request, argument) => script.ask("ioctl", [request, argument])?.result ?? -1,
      () => script.demand("clock", []),
    );
  }
}

/** One library's calls, or one node's. A call that was answered several times gets those answers in turn, over and over. */
class Script {
  readonly #calls: readonly Call[];
  readonly #findOpeners: FindOpeners;
  /** By the first call that matches. */
  readonly #turns = new Map<Call, number>();

  constructor(calls: readonly Call[], findOpeners: FindOpeners) {
    this.#calls = calls;
    this.#findOpeners = findOpeners;
  }

  /** Does what the matching call did, if there is one. */
  ask(name: string, values: readonly unknown[]): Call | undefined {
    const args = new CallArguments(values);
    const call = this.#next(name, args);
    if (call?.error !== undefined) throw new Error(call.error);
    for (const [position, contents] of Object.entries(call?.wrote ?? {})) args.write(Number(position), contents);
    if (call?.lists) this.#listOpeners(call.lists, args);
    return call;
  }

  demand(name: string, values: readonly unknown[]): number {
    const call = this.ask(name, values);
    if (!call) throw new Error(`this simulated host has no answer to ${name}`);
    return call.result ?? 0;
  }

  #next(name: string, { given }: CallArguments): Call | undefined {
    const matches = this.#calls.filter(
      (call) => call.function === name && isDeepStrictEqual(call.given, given.slice(0, call.given.length)),
    );
    const [first] = matches;
    if (!first) return undefined;
    const turn = this.#turns.get(first) ?? 0;
    this.#turns.set(first, turn + 1);
    return matches[turn % matches.length];
  }

  #listOpeners({ node, countAt, recordsAt, record }: NonNullable<Call["lists"]>, args: CallArguments): void {
    const word = (value: number) => Buffer.from(Uint32Array.of(value).buffer);
    const afterPid = Buffer.from(record, "latin1").subarray(4);
    const pids = this.#findOpeners(node);
    args.write(countAt, contentsOf(word(pids.length)));
    args.write(recordsAt, contentsOf(Buffer.concat(pids.flatMap((pid) => [word(pid), afterPid]))));
  }
}
