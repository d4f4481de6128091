import type { OutputLine } from "./options.js";
import type { LogRecord, Stream } from "./protocol.js";

/** A rank that never ends its line must not fill the client's memory. */
const LONGEST_LINE = 2 ** 20;

/** Puts whole lines together from the pieces in which many ranks' output arrives. */
export class LineMerger {
  readonly #unfinished = new Map<number, Record<Stream, string>>();

  /** The lines that this record completes. A rank's end completes its last one, and an attempt's those of all. */
  add(record: LogRecord): OutputLine[] {
    if (record.type === "result") return this.#flush(record.rank);
    if (record.type === "ready" || record.type === "ended")
      return [...this.#unfinished.keys()].flatMap((rank) => this.#flush(rank));
    if (record.type !== "output") return [];
    const { rank, stream, text } = record;
    const held = this.#unfinished.get(rank) ?? { stdout: "", stderr: "" };
    this.#unfinished.set(rank, held);
    // A progress bar's redraws become lines. A final CR is held back, since its LF may be in the next piece.
    const lines = (held[stream] + text).split(/\r?\n|\r(?!$)/);
    held[stream] = (lines.at(-1) as string).length > LONGEST_LINE ? "" : (lines.pop() as string);
    return lines.map((line) => ({ rank, stream, line }));
  }

  #flush(rank: number): OutputLine[] {
    const held = this.#unfinished.get(rank);
    this.#unfinished.delete(rank);
    return (["stdout", "stderr"] as const).flatMap((stream) =>
      held?.[stream] ? { rank, stream, line: held[stream].replace(/\r$/, "") } : [],
    );
  }
}
