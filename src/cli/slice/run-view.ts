import { range } from "../../common/collections.js";
import { errorFrom } from "../../common/errors.js";
import { escapeForTerminal, plural } from "../../common/text.js";
import { isTerminal } from "../../host/terminal.js";
import { LineMerger } from "../../slice/lines.js";
import type { OutputLine } from "../../slice/options.js";
import type { Failure, LogRecord } from "../../slice/protocol.js";
import { paint, printJson, remark, STDERR, STDOUT, type Style, say, warning, write } from "../output.js";

/** How much of the failed rank's stderr is shown again, when other output has buried it. */
const LAST_LINES = 20;
const LONGEST_KEPT_LINE = 500;
// biome-ignore lint/suspicious/noControlCharactersInRegex: colours and tabs are the controls that a rank may use
const HARMLESS = /(\x1b\[[\d;]*m|\t)/;
const STREAMS = [
  ["stdout", STDOUT],
  ["stderr", STDERR],
] as const;

/** Shows a run's records as they come, live or from its log. */
export class RunView {
  readonly #merger = new LineMerger();
  readonly #isShown: (rank: number) => boolean;
  readonly #write: (fd: number, text: string) => void;
  readonly #formats = { stdout: lineFormat(STDOUT), stderr: lineFormat(STDERR) };
  readonly #lastErrors = new Map<number, string[]>();
  /** The rank that wrote the last line on the screen. */
  #lastShown?: number;
  #width = 1;

  constructor(isShown: (rank: number) => boolean, writeTo: (fd: number, text: string) => void = write) {
    this.#isShown = isShown;
    this.#write = writeTo;
  }

  show(record: LogRecord): void {
    const lines = this.#merger.add(record);
    for (const output of lines) if (output.stream === "stderr") this.#keep(output);
    this.#print(lines.filter(({ rank }) => this.#isShown(rank)));
    if (record.type === "note") this.say(record.message);
    if (record.type === "ready") {
      this.#width = String(record.ranks - 1).length;
      this.#lastErrors.clear();
      if (!range(record.ranks).some(this.#isShown))
        this.#write(STDERR, warning(`--ranks hides all output: the last rank is ${record.ranks - 1}`));
      const slices = [...new Set(record.hosts.map(({ slice }) => slice))].join(", ");
      if (record.attempt > 0 || isTerminal(STDERR))
        this.say(`running ${plural(record.ranks, "rank")} on ${slices}`, "dim");
    }
  }

  say(message: string, style?: Style): void {
    this.#write(STDERR, remark(message, style));
  }

  /** Says what has ended the run, at once. @returns The exit code. */
  conclude(failure: Failure | undefined, json = false): number {
    if (!failure) return 0;
    const { message, rank, exitCode } = failure;
    if (rank === undefined) throw errorFrom(failure);
    const lastErrors = this.#lastErrors.get(rank) ?? [];
    if (this.#lastShown !== rank && lastErrors.length > 0) {
      say(`the end of rank ${rank}'s stderr:`, "dim");
      for (const line of lastErrors) write(STDERR, this.#formats.stderr(" ", line));
    }
    if (json) printJson({ schema: 1, error: failure });
    say(message, "red");
    return exitCode || 1;
  }

  #keep({ rank, line }: OutputLine): void {
    const kept = this.#lastErrors.get(rank) ?? [];
    this.#lastErrors.set(rank, kept);
    if (kept.push(line.slice(0, LONGEST_KEPT_LINE)) > LAST_LINES) kept.shift();
  }

  #print(lines: OutputLine[]): void {
    for (const [stream, fd] of STREAMS) {
      const format = this.#formats[stream];
      const own = lines.filter((output) => output.stream === stream);
      if (own.length === 0) continue;
      this.#write(fd, own.map(({ rank, line }) => format(`[${String(rank).padStart(this.#width)}]`, line)).join(""));
      this.#lastShown = own.at(-1)?.rank;
    }
  }
}

/** A file or a pipe gets each line as it is. */
function lineFormat(fd: number): (prefix: string, line: string) => string {
  if (!isTerminal(fd)) return (prefix, line) => `${prefix} ${line}\n`;
  return (prefix, line) => {
    const pieces = line.split(HARMLESS).map((piece, index) => (index % 2 ? piece : escapeForTerminal(piece)));
    return `${paint(fd, "cyan", prefix)} ${pieces.join("")}${line.includes("\x1b[") ? "\x1b[m" : ""}\n`;
  };
}
