import { ChipmuxError } from "../common/errors.js";
import type { Cancellation } from "../inventory/record.js";

/** A request that has been told to leave the queue. */
export class AbortedError extends ChipmuxError {
  readonly cancelledBy?: string;

  constructor(signal: AbortSignal | undefined, cancellation?: Cancellation) {
    const message = `the request was cancelled${cancellation?.by ? ` by ${cancellation.by}` : ""}`;
    super("ABORTED", message, "Nothing is leased.", { cause: signal?.reason });
    this.cancelledBy = cancellation?.by;
  }
}

export function throwIfAborted(signal?: AbortSignal, claim?: { cancellation(): Cancellation | undefined }): void {
  if (signal?.aborted) throw new AbortedError(signal, claim?.cancellation());
}
