import { MessageChannel, type MessagePort, receiveMessageOnPort, Worker } from "node:worker_threads";
import { ChipmuxError, type ErrorDescription, errorFrom, orUndefined } from "../../../common/errors.js";
import { packagePath } from "../../../common/package.js";
import {
  type Batch,
  type CardOrder,
  type Commands,
  lostError,
  type Message,
  type Questions,
  type Reply,
  Shared,
} from "./protocol.js";

/** A loop that never yields would otherwise pile up work without end. A command weighs 1, and more if it brings data. */
const HEAVIEST_BACKLOG = 16_384;
const BYTES_PER_WEIGHT = 16_384;
const HEAVIEST_BATCH = 128;
/** Waking the card's thread costs as much as several operators, so a run of them does it no more often than this. */
const SHORTEST_GATHERING_MS = 0.25;
const LONGEST_START_MS = 120_000;

type Question = Message<Questions>;
type Answer<Asked extends Question> = ReturnType<Questions[Asked[0]]>;
type Listener = (outcome: { value: unknown } | ChipmuxError) => void;

/** The caller's end of a card's thread, which alone has its context. While that is busy, commands gather into batches. */
export class Channel {
  /** Set for good once the card's process has failed. */
  lost?: ErrorDescription;
  readonly #worker: Worker;
  readonly #port: MessagePort;
  readonly #shared = new Int32Array(new SharedArrayBuffer(4 * Object.keys(Shared).length));
  readonly #listeners: Listener[] = [];
  #batch: Batch = { commands: [], weight: 0 };
  #transfers: ArrayBuffer[] = [];
  #isFlushDue = false;
  #flushedAt = 0;
  #closed = false;

  constructor(card: Omit<CardOrder, "port" | "shared">) {
    const { port1, port2 } = new MessageChannel();
    const workerData: CardOrder = { ...card, port: port2, shared: this.#shared };
    this.#worker = new Worker(packagePath("dist", "veda-worker.js"), {
      workerData,
      transferList: [port2],
      execArgv: [],
    });
    this.#worker.on("error", ({ message }) => this.#receive({ lost: lostError(card.id, message).toJSON() })).unref();
    this.#port = port1.on("message", (reply) => this.#receive(reply));
    try {
      this.#await(["open"], LONGEST_START_MS);
    } catch (error) {
      this.#end();
      throw error;
    }
  }

  /** @param data Memory within the command, which is given away. */
  send(command: Message<Commands>, data?: ArrayBuffer): void {
    if (Atomics.load(this.#shared, Shared.IS_LOST)) this.#receiveNow();
    if (this.lost) throw errorFrom(this.lost);
    if (data) {
      this.#transfers.push(data);
      this.#batch.weight += Math.floor(data.byteLength / BYTES_PER_WEIGHT);
    }
    this.sendLater(command);
    const isIdle = Atomics.load(this.#shared, Shared.BACKLOG) === 0;
    if (isIdle && performance.now() - this.#flushedAt >= SHORTEST_GATHERING_MS) this.#flush();
  }

  /** For a command that computes nothing. It goes with the next one that does, or soon, and never throws. */
  sendLater(command: Message<Commands>): void {
    if (this.lost || this.#closed) return;
    this.#batch.commands.push(command);
    if (++this.#batch.weight >= HEAVIEST_BATCH) this.#flush();
    if (this.#isFlushDue) return;
    this.#isFlushDue = true;
    queueMicrotask(() => {
      this.#isFlushDue = false;
      this.#flush();
    });
  }

  ask<Asked extends Question>(...question: Asked): Promise<Answer<Asked>> {
    return new Promise((resolve, reject) => {
      this.#pose(question, (outcome) =>
        outcome instanceof Error ? reject(outcome) : resolve(outcome.value as Answer<Asked>),
      );
    });
  }

  askSync<Asked extends Question>(...question: Asked): Answer<Asked> {
    return this.#await(question) as Answer<Asked>;
  }

  /** Returns once what is queued has run and the card is free. A lost card has nothing left to close. */
  close(): void {
    orUndefined(() => this.askSync("close"));
    this.#end();
  }

  #end(): void {
    this.#closed = true;
    this.#port.close();
    void this.#worker.terminate();
  }

  #pose(question: Question, listener: Listener): void {
    if (this.lost) throw errorFrom(this.lost);
    if (this.#closed)
      throw new ChipmuxError("DISPOSED", "the card has been closed", "Use it before the process exits.");
    this.#listeners.push(listener);
    this.#port.ref();
    this.#batch.question = question;
    this.#flush();
  }

  #await(question: Question, timeoutMs?: number): unknown {
    let outcome: Parameters<Listener>[0] | undefined;
    this.#pose(question, (given) => {
      outcome = given;
    });
    for (let seen = this.#receiveNow(); !outcome; seen = this.#receiveNow()) {
      if (Atomics.wait(this.#shared, Shared.REPLIES, seen, timeoutMs) !== "timed-out") continue;
      throw new ChipmuxError("DEVICE_UNUSABLE", "VEDA did not answer", "See what `chipmux doctor` says of the card.");
    }
    if (outcome instanceof Error) throw outcome;
    return outcome.value;
  }

  #flush(): void {
    const batch = this.#batch;
    if (batch.weight === 0 && !batch.question) return;
    // A question waits in its own way.
    if (!batch.question) this.#waitForRoom();
    Atomics.add(this.#shared, Shared.BACKLOG, batch.weight);
    this.#port.postMessage(batch, this.#transfers);
    this.#batch = { commands: [], weight: 0 };
    this.#transfers = [];
    // After a question the card will be idle, and the next command should not wait for company.
    this.#flushedAt = batch.question ? 0 : performance.now();
  }

  #waitForRoom(): void {
    for (;;) {
      const backlog = Atomics.load(this.#shared, Shared.BACKLOG);
      if (backlog <= HEAVIEST_BACKLOG || Atomics.load(this.#shared, Shared.IS_LOST)) return;
      Atomics.wait(this.#shared, Shared.BACKLOG, backlog);
    }
  }

  /** Takes the replies that have arrived, and gives the count that the next one will change. */
  #receiveNow(): number {
    const seen = Atomics.load(this.#shared, Shared.REPLIES);
    for (let next = receiveMessageOnPort(this.#port); next; next = receiveMessageOnPort(this.#port))
      this.#receive(next.message);
    return seen;
  }

  #receive(reply: Reply): void {
    if ("lost" in reply) {
      this.lost = reply.lost;
      for (const listener of this.#listeners.splice(0)) listener(errorFrom(reply.lost));
    } else {
      this.#listeners.shift()?.("error" in reply ? errorFrom(reply.error) : reply);
    }
    if (this.#listeners.length === 0) this.#port.unref();
  }
}
