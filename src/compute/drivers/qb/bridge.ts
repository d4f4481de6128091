import { Socket } from "node:net";
import { createInterface } from "node:readline";
import { range } from "../../../common/collections.js";
import { ChipmuxError, messageOf } from "../../../common/errors.js";
import { packagePath } from "../../../common/package.js";
import { shellQuote } from "../../../common/text.js";
import { functionAt } from "../../../host/native.js";
import { atThreadEnd } from "../../../host/thread-end.js";
import type { Target } from "../../driver.js";
import { addressInModule } from "./embed.js";
import { locatePython, type Python } from "./locate.js";
import { errorOf } from "./status.js";

/** A call to an operation of python/chipmux/qb_bridge.py. It can be made any number of times. */
export interface Request {
  text: string;
  /** What it does, for an error message. */
  action: string;
}

export function request(action: string, operation: string, ...args: unknown[]): Request {
  return { action, text: JSON.stringify([operation, ...args]) };
}

/** The addresses go apart from the rest, which the bridge then need not parse again. */
export function withAddresses({ action, text }: Request, addresses: readonly bigint[]): Request {
  return { action, text: `${text}\t${addresses.join(" ")}` };
}

/** qb Runtime, through Python in this process. */
export class Bridge {
  static #loaded?: Bridge;
  readonly #address: bigint;
  readonly #answer: (request: string) => string | null;

  private constructor(target: Target) {
    const python = locatePython(target);
    try {
      const file = packagePath("python/chipmux/qb_bridge.py");
      this.#address = addressInModule(python, file, "chipmux_qb_bridge", "ANSWER_ADDRESS");
      this.#answer = functionAt(this.#address, "const char *", ["const char *"]);
    } catch (cause) {
      const message = `${target.id} needs qb Runtime, which does not load: ${messageOf(cause)}`;
      throw new ChipmuxError("NO_DRIVER", message, fixForLoading(python, messageOf(cause)), { cause });
    }
  }

  static load(target: Target): Bridge {
    Bridge.#loaded ??= new Bridge(target);
    return Bridge.#loaded;
  }

  /** Blocks this thread. */
  call<T = void>({ text, action }: Request): T {
    return resultOf(this.#answer(text), action);
  }

  /** @returns A function that makes the call. If this thread ends before that, it is made then. */
  owe(owed: Request): () => void {
    const withdraw = atThreadEnd(this.#address, Buffer.from(`${owed.text}\0`));
    return () => {
      withdraw();
      this.call(owed);
    };
  }
}

function fixForLoading({ executable }: Python, problem: string): string {
  const library = problem.match(/(lib[\w+.-]+): cannot open shared object/)?.[1];
  if (library) return `Install the system's package that has ${library}.`;
  return `Run \`${shellQuote(executable)} -m pip install --force-reinstall mobilint-qb-runtime\`, which gets the latest.`;
}

interface Thread {
  socket: Socket;
  answers: AsyncIterator<string>;
}

/**
 * Python threads that make blocking calls for us. libuv's pool has too few to keep every core of a chip busy. They are
 * reached by socket, so that the event loop never waits for Python's global lock.
 */
export class Threads {
  readonly #idle: Thread[];

  constructor(bridge: Bridge, device: number, count: number) {
    this.#idle = range(count).map(() => {
      const socket = new Socket({ fd: bridge.call<number>(request("start a thread", "start_thread", device)) }).unref();
      return { socket, answers: createInterface(socket)[Symbol.asyncIterator]() };
    });
  }

  /**
   * The core never has more calls under way than there are threads.
   * @param finish Has the thread to itself, and so can read what the result points at.
   */
  async call<T = void, U = T>({ text, action }: Request, finish?: (result: T) => Promise<U>): Promise<U> {
    const thread = this.#idle.pop() as Thread;
    try {
      thread.socket.ref().write(`${text}\n`);
      const { done, value } = await thread.answers.next();
      if (done) throw new ChipmuxError("DEVICE_LOST", `the thread that was to ${action} has ended`, "Open it again.");
      const result = resultOf(value, action);
      return finish ? await finish(result) : result;
    } finally {
      thread.socket.unref();
      this.#idle.push(thread);
    }
  }

  close(): void {
    for (const { socket } of this.#idle) socket.destroy();
  }
}

// biome-ignore lint/suspicious/noExplicitAny: each caller names the type of its operation's result
function resultOf(answer: string | null, action: string): any {
  if (answer?.startsWith("!")) throw errorOf(JSON.parse(answer.slice(1)), action);
  return answer ? JSON.parse(answer) : undefined;
}
