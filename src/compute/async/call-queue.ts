import { onAbort } from "../../common/async.js";
import { overlap } from "../../common/collections.js";
import { ChipmuxError } from "../../common/errors.js";

export interface CallOptions {
  signal?: AbortSignal;
  /** The memory that the call reads and writes, by identity. */
  reads?: readonly object[];
  writes?: readonly object[];
}

interface Call extends Required<Omit<CallOptions, "signal">> {
  /** Absent once the call has been aborted. */
  start?: () => void;
  next?: Call;
}

/**
 * A device's asynchronous calls. They start in order and a few at a time, since each takes a thread and koffi refuses
 * more than 256. A call also waits for any running one that shares memory with it, unless both only read that memory.
 */
export class CallQueue {
  readonly #concurrency: number;
  readonly #running = new Set<Call>();
  #first?: Call;
  #last?: Call;

  constructor(concurrency: number) {
    this.#concurrency = concurrency;
  }

  /** A call that is aborted while it runs rejects only once it has stopped, so that its memory can be used again. */
  async submit<T>(work: () => Promise<T>, { signal, reads = [], writes = [] }: CallOptions = {}): Promise<T> {
    throwIfAborted(signal);
    const call: Call = { reads, writes };
    try {
      if (!this.#first && this.#hasRoomFor(call)) this.#running.add(call);
      else await this.#waitInLine(call, signal);
      throwIfAborted(signal);
      return await work();
    } catch (error) {
      throwIfAborted(signal);
      throw error;
    } finally {
      this.#running.delete(call);
      this.#advance();
    }
  }

  #waitInLine(call: Call, signal: AbortSignal | undefined): Promise<void> {
    if (this.#first && this.#last) this.#last.next = call;
    else this.#first = call;
    this.#last = call;
    return new Promise((resolve) => {
      const leave = () => {
        call.start = undefined;
        stopListening();
        resolve();
      };
      const stopListening = onAbort(signal, leave);
      call.start = leave;
    });
  }

  #advance(): void {
    for (let call = this.#first; call && (!call.start || this.#hasRoomFor(call)); call = this.#first) {
      this.#first = call.next;
      call.next = undefined;
      if (call.start) this.#running.add(call);
      call.start?.();
    }
    if (!this.#first) this.#last = undefined;
  }

  #hasRoomFor({ reads, writes }: Call): boolean {
    if (this.#running.size >= this.#concurrency) return false;

    return ![...this.#running].some(
      (other) => overlap(writes, other.writes) || overlap(writes, other.reads) || overlap(reads, other.writes),
    );
  }
}

/** Memory that counts the asynchronous calls, waiting or running, that read it and that write it. */
interface Tracked {
  readers: number;
  writers: number;
}

/** Counts a call among the readers and writers of its memory until it has settled. */
export async function markingInUse<T>(
  reads: readonly Tracked[],
  writes: readonly Tracked[],
  call: () => Promise<T>,
): Promise<T> {
  const count = (change: number) => {
    for (const memory of reads) memory.readers += change;
    for (const memory of writes) memory.writers += change;
  };
  count(1);
  try {
    return await call();
  } finally {
    count(-1);
  }
}

export function throwIfAborted(signal: AbortSignal | undefined): void {
  if (!signal?.aborted) return;
  const fix = "Its outputs are incomplete; call again if they are needed.";
  throw new ChipmuxError("ABORTED", "the call was cancelled", fix, { cause: signal.reason });
}
