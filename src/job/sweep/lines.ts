import { ChipmuxError, orUndefined, usageError } from "../../common/errors.js";

const LARGEST_SWEEP_BYTES = 16 * 1024 * 1024;
const MOST_JOBS = 100_000;
/** The kernel's limit on one argument, less its terminator. */
const LONGEST_LINE_BYTES = 128 * 1024 - 1;

const ASSIGNMENT = /\w+=(?:"[^"]*"|'[^']*'|\$\([^)]*\)|[^\s"'$]|\$(?!\())*/.source;
/** Commands that change nothing but the shell that runs them. */
const SHELL_SETTING = new RegExp(
  `^(?:(?:cd|pushd|popd|export|unset|set|shopt|alias|umask|ulimit|deactivate|workon|module +(?:load|unload|purge|add)|(?:conda|mamba|micromamba) +(?:de)?activate)(?: .*)?` +
    `|(?:source|\\.) +\\S+|${ASSIGNMENT}(?: +${ASSIGNMENT})*)$`,
);
const LONGEST_SETTING = 1000;

export interface SweepLine {
  /** From 1. */
  line: number;
  command: string;
}

/** One shell command a line, from bytes that may come in any pieces. Blank lines and `#` comments are skipped. */
export class SweepParser {
  readonly #source: string;
  readonly #decoder = new TextDecoder("utf-8", { fatal: true });
  #bytes = 0;
  #lines = 0;
  #jobs = 0;
  /** The pieces of a line whose end has not come. */
  #unfinished: string[] = [];
  #endedInReturn = false;

  constructor(source: string) {
    this.#source = source;
  }

  /** @returns The lines that these bytes complete. */
  add(bytes: Uint8Array): SweepLine[] {
    this.#bytes += bytes.length;
    if (this.#bytes > LARGEST_SWEEP_BYTES) throw usageError(`${this.#source} is larger than 16 MiB`, "Split it up.");
    const text = this.#decode(bytes);
    if (text === "") return [];
    const [first = "", ...rest] = (this.#endedInReturn ? text.replace(/^\n/, "") : text).split(/\r\n?|\n/);
    this.#endedInReturn = text.endsWith("\r");
    this.#unfinished.push(first);
    if (rest.length === 0) return [];
    const whole = [this.#unfinished.join(""), ...rest.slice(0, -1)];
    this.#unfinished = rest.slice(-1);
    return whole.flatMap((line) => this.#take(line));
  }

  /** @returns The last line, if no line break has followed it. */
  end(): SweepLine[] {
    const last = this.#take(this.#unfinished.join("") + this.#decode());
    if (this.#jobs === 0) throw usageError(`${this.#source} holds no command`, "Write one shell command a line.");
    return last;
  }

  #decode(bytes?: Uint8Array): string {
    return orUndefined(() => this.#decoder.decode(bytes, { stream: bytes !== undefined })) ?? this.#refuseBinary();
  }

  #refuseBinary(): never {
    throw new ChipmuxError(
      "BAD_FILE",
      `${this.#source} is not UTF-8 text`,
      "Save it as UTF-8, with one command a line.",
    );
  }

  #take(text: string): SweepLine[] {
    const [line, command] = [++this.#lines, text.trim()];
    if (command.includes("\0")) this.#refuseBinary();
    if (command === "" || command.startsWith("#")) return [];
    if (++this.#jobs > MOST_JOBS)
      throw usageError(`${this.#source} has more than ${MOST_JOBS} commands`, "Split it up.");
    if (Buffer.byteLength(command) > LONGEST_LINE_BYTES)
      throw usageError(`line ${line} of ${this.#source} is longer than 128 KiB`, "Put that command in a script.");
    // Run as it stands, the command would lose its second half, and that half would become a job of its own.
    if (/(?<!\\)(?:\\\\)*\\$/.test(command.slice(-64)))
      throw usageError(`line ${line} of ${this.#source} ends in a backslash`, "Write each command on a single line.");
    return [{ line, command }];
  }
}

/** Whether a line does no more than `cd` or `export`, which a script's author expects to reach the lines after it. */
export function onlySetsUpShell(command: string): boolean {
  if (command.length > LONGEST_SETTING) return false;
  const parts = command.replace(/\s#.*/, "").split(/&&|\|\||[;|&]/);
  return parts.map((part) => part.trim()).every((part) => part === "" || SHELL_SETTING.test(part));
}
