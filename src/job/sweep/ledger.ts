import { closeSync, constants, fstatSync, openSync, readFileSync, writeSync } from "node:fs";
import { ChipmuxError } from "../../common/errors.js";
import { orHistoryWarning, writeWhole } from "../../history/writer.js";
import { tryLock } from "../../host/flock.js";
import type { Machine } from "../../host/machine.js";
import {
  digestOf,
  findLedger,
  LEDGER_FORMAT,
  type LedgerSweep,
  parseSweep,
  replaceLedger,
  type Subject,
} from "./ledger-files.js";

// Which lines of one file have succeeded in one folder. It is text: a line of JSON for each sweep that has worked on
// the file, and for each command a sign and a key. The sign turns from - to + in place, which needs no room on a full
// disk.

const COMMAND_LINE = /^([+-]) ([\w-]+ \d+)\.$/;

export class Ledger {
  /** The sweeps that this one resumes, the oldest first. */
  readonly earlierSweeps: LedgerSweep[] = [];
  readonly #machine: Machine;
  readonly #subject: Subject;
  /** Locked, so that nobody resumes a sweep that is still running. Absent if it could not be written. */
  #fd?: number;
  /** By key, where its sign is. */
  readonly #offsets = new Map<string, number>();
  readonly #succeeded = new Set<string>();
  readonly #occurrences = new Map<string, number>();

  /** Changes nothing yet. Throws if there is a sweep to resume that cannot be resumed now, or from here. */
  constructor(machine: Machine, subject: Subject, resumes: boolean) {
    this.#machine = machine;
    this.#subject = subject;
    const path = resumes ? findLedger(machine, subject) : undefined;
    if (path === undefined) return;
    this.#fd = openSync(path, constants.O_RDWR | constants.O_NOFOLLOW);
    const isOurs = tryLock(this.#fd, "exclusive");
    this.#load(readFileSync(this.#fd));
    if (isOurs) return;
    const id = this.earlierSweeps.at(-1)?.sweep;
    const fix = `Wait for it with \`chipmux wait ${id}\`, or stop it with \`chipmux cancel ${id}\`.`;
    throw new ChipmuxError("STILL_IN_USE", `sweep ${id} is still running these lines`, fix);
  }

  /** Unless the sweep resumes another, what has succeeded before is forgotten. */
  begin(sweep: string, options: object): void {
    if (this.#fd === undefined)
      this.#fd = orHistoryWarning(this.#machine, () => replaceLedger(this.#machine, this.#subject, sweep));
    this.noteOptions(sweep, options);
  }

  /** A resume takes over the options that were noted last. */
  noteOptions(sweep: string, options: object): void {
    const { path, cwd } = this.#subject;
    const json = JSON.stringify({ format: LEDGER_FORMAT, sweep, path, cwd, options });
    if (this.#fd !== undefined) orHistoryWarning(this.#machine, () => this.#append(`${json}\n`));
  }

  /** A line is known by its text, so that it may move. Among equal lines, the second is known as the second. */
  keyOf(command: string): string {
    const digest = digestOf(command);
    const occurrence = (this.#occurrences.get(digest) ?? 0) + 1;
    this.#occurrences.set(digest, occurrence);
    return `${digest} ${occurrence}`;
  }

  hasSucceeded(key: string): boolean {
    return this.#succeeded.has(key);
  }

  /** Adds these lines as not yet succeeded, so that noting a success later needs no room on the disk. */
  expect(keys: readonly string[]): void {
    const fresh = keys.filter((key) => !this.#offsets.has(key));
    if (fresh.length === 0 || this.#fd === undefined) return;
    orHistoryWarning(this.#machine, () => {
      const lines = fresh.map((key) => `- ${key}.\n`);
      let offset = this.#append(lines.join(""));
      for (const [index, key] of fresh.entries()) {
        this.#offsets.set(key, offset);
        offset += (lines[index] as string).length;
      }
    });
  }

  noteSuccess(key: string): void {
    this.expect([key]);
    const offset = this.#offsets.get(key);
    if (offset !== undefined) orHistoryWarning(this.#machine, () => writeSync(this.#fd as number, "+", offset));
  }

  /** Lets the sweep be resumed. */
  close(): void {
    if (this.#fd !== undefined) closeSync(this.#fd);
    this.#fd = undefined;
  }

  /** Begins with a line break, in case the last write was cut short. @returns Where the text starts. */
  #append(text: string): number {
    const fd = this.#fd as number;
    const { size } = fstatSync(fd);
    writeWhole(fd, Buffer.from(`\n${text}`), size);
    return size + 1;
  }

  #load(bytes: Buffer): void {
    let offset = 0;
    // Latin-1 has a character for each byte.
    for (const line of bytes.toString("latin1").split("\n")) {
      const [, sign, key] = COMMAND_LINE.exec(line) ?? [];
      if (key !== undefined) this.#offsets.set(key, offset);
      if (sign === "+") this.#succeeded.add(key as string);
      if (line.startsWith("{"))
        this.earlierSweeps.push(...parseSweep(bytes.toString("utf8", offset, offset + line.length)));
      offset += line.length + 1;
    }
  }
}
