import { errorFrom } from "../common/errors.js";
import { LineMerger } from "./lines.js";
import type { OutputLine, ReserveOptions } from "./options.js";
import type { Failure, LogRecord, SliceHost, Stream } from "./protocol.js";
import { unpackValue } from "./values.js";

export interface RankResult {
  rank: number;
  host: SliceHost;
  /** As a shell would report it. */
  exitCode: number;
  signal?: string;
  /** With `capture`. */
  stdout?: string;
  stderr?: string;
}

export interface SliceResult {
  id: string;
  /** That of the first rank to fail, or 0. */
  exitCode: number;
  /** The first rank to fail. The others were stopped because of it. */
  failure?: { rank: number; message: string };
  /** One more than the retries. The results are those of the last attempt. */
  attempts: number;
  /** In rank order. */
  ranks: RankResult[];
}

/** Gathers what the ranks of a run write and return, one task at a time, and hands their lines to the caller. */
export class Results {
  /** Slice by slice, in worker order. */
  hosts: SliceHost[] = [];
  rankCount = 0;
  readonly #id: string;
  readonly #options: ReserveOptions;
  readonly #merger = new LineMerger();
  readonly #captured = new Map<number, Record<Stream, string>>();
  #endings: Extract<LogRecord, { type: "result" }>[] = [];
  #attempts = 0;

  constructor(id: string, options: ReserveOptions) {
    this.#id = id;
    this.#options = options;
  }

  add(record: LogRecord): void {
    const { capture, onNote, onOutput = capture ? undefined : printLine } = this.#options;
    if (onOutput) for (const line of this.#merger.add(record)) onOutput(line);
    if (record.type === "note") onNote?.(record.message);
    if (record.type === "result") this.#endings[record.rank] = record;
    if (record.type === "output" && capture) this.#capturedOf(record.rank)[record.stream] += record.text;
    if (record.type === "ready") {
      this.hosts = record.hosts;
      this.rankCount = record.ranks;
      this.#attempts = record.attempt + 1;
      this.clear();
    }
  }

  clear(): void {
    this.#captured.clear();
    this.#endings = [];
  }

  /** A rank that has failed is a result. Any other failure is thrown. */
  ofCommand(failure: Failure | undefined): SliceResult {
    if (failure && failure.rank === undefined) throw errorFrom(failure);
    const ranks = this.#endings.map(({ rank, exitCode, signal }) => ({
      rank,
      host: this.hosts[Math.floor((rank * this.hosts.length) / this.rankCount)] as SliceHost,
      exitCode,
      ...(signal && { signal }),
      ...(this.#options.capture && this.#capturedOf(rank)),
    }));
    return {
      id: this.#id,
      exitCode: failure?.exitCode ?? 0,
      ...(failure && { failure: { rank: failure.rank as number, message: failure.message } }),
      attempts: this.#attempts,
      ranks,
    };
  }

  ofFunction<T>(failure: Failure | undefined): T[] {
    if (failure) throw errorFrom(failure);
    return this.#endings.map(({ value }) => unpackValue(value as string) as T);
  }

  #capturedOf(rank: number): Record<Stream, string> {
    const captured = this.#captured.get(rank) ?? { stdout: "", stderr: "" };
    this.#captured.set(rank, captured);
    return captured;
  }
}

function printLine({ rank, stream, line }: OutputLine): void {
  process[stream].write(`[${rank}] ${line}\n`);
}
