import { workerData } from "node:worker_threads";
import { ChipmuxError, messageOf } from "../../../../common/errors.js";
import {
  type Batch,
  type CardOrder,
  lostError,
  type Message,
  type Questions,
  type Reply,
  Shared,
} from "../protocol.js";
import { Card } from "./card.js";
import { CardContext } from "./context.js";

// A card's thread. VEDA keeps the current context for each thread, and many of its calls wait for the card.

const { id, ordinal, totalBytes, port, shared }: CardOrder = workerData;

let context: CardContext;
let card: Card;

function reply(message: Reply, transfers: ArrayBuffer[] = []): void {
  port.postMessage(message, transfers);
  Atomics.add(shared, Shared.REPLIES, 1);
  Atomics.notify(shared, Shared.REPLIES);
}

function open(): void {
  context = new CardContext(id, ordinal);
  card = new Card(context, totalBytes);
}

function answer([name, ...args]: Message<Questions>): void {
  try {
    const value = name === "open" ? open() : Reflect.apply(card[name], card, args);
    reply({ value }, ArrayBuffer.isView(value) ? [value.buffer as ArrayBuffer] : []);
  } catch (error) {
    if (!(error instanceof ChipmuxError) || error.code === "DEVICE_LOST") throw error;
    card?.reported(error);
    reply({ error: error.toJSON() });
  }
}

function carryOut({ commands, question }: Batch): void {
  if (commands.length > 0) {
    // veda-tensors would abort if whoever started VEDA has ended it meanwhile.
    context.synchronize();
    for (const [name, ...args] of commands) Reflect.apply(card[name], card, args);
    // Until then VEDA remembers every request, and a fault does not show.
    context.synchronize();
  }
  if (question) answer(question);
}

function lose(error: unknown): void {
  if (Atomics.load(shared, Shared.IS_LOST)) return;
  reply({ lost: (error instanceof ChipmuxError ? error : lostError(id, messageOf(error))).toJSON() });
  Atomics.store(shared, Shared.IS_LOST, 1);
  Atomics.store(shared, Shared.BACKLOG, 0);
  Atomics.notify(shared, Shared.BACKLOG);
}

port.on("message", (batch: Batch) => {
  try {
    if (!Atomics.load(shared, Shared.IS_LOST)) carryOut(batch);
  } catch (error) {
    lose(error);
  }
  Atomics.sub(shared, Shared.BACKLOG, batch.weight);
  Atomics.notify(shared, Shared.BACKLOG);
});
