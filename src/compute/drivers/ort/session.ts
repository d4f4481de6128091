import { onAbort } from "../../../common/async.js";
import { koffi, type NativeFunction, offThread } from "../../../host/native.js";
import type { Ort, Pointer, Status } from "./api.js";

/** Names in the form that `Run` takes, encoded once. */
export class Names {
  readonly pointers: BigUint64Array;
  /** Keeps alive what `pointers` point at. */
  readonly texts: Buffer[];

  constructor(names: readonly string[]) {
    this.texts = names.map((name) => Buffer.from(`${name}\0`));
    this.pointers = BigUint64Array.from(this.texts, (text) => koffi().address(text));
  }
}

/** The options of the calls that are running off this thread. */
const running = new Map<Pointer, () => void>();

// An exit waits for libuv's threads, so a long inference would hold it up.
process.once("exit", () => {
  for (const terminate of running.values()) terminate();
});

/** Calls `Run` or `RunWithBinding` off the event loop. An abort stops it before its next node. */
export async function runOffThread(
  ort: Ort,
  run: NativeFunction,
  [session, ...args]: [session: Pointer, ...unknown[]],
  signal: AbortSignal | undefined,
): Promise<Status> {
  const options = ort.get(ort.api.CreateRunOptions);
  const terminate = () => ort.check(ort.api.RunOptionsSetTerminate(options));
  const stopListening = onAbort(signal, terminate);
  running.set(options, terminate);
  try {
    return await offThread<Status>(run, session, options, ...args);
  } finally {
    stopListening();
    running.delete(options);
    ort.api.ReleaseRunOptions(options);
  }
}
