import { createHash } from "node:crypto";
import {
  closeSync,
  constants,
  existsSync,
  fstatSync,
  openSync,
  readdirSync,
  readFileSync,
  renameSync,
  rmSync,
  statSync,
  writeSync,
} from "node:fs";
import { dirname } from "node:path";
import * as v from "valibot";
import { DAY_MS } from "../../common/duration.js";
import { ChipmuxError, orUndefined, usageError } from "../../common/errors.js";
import { listFolders, privateFolder } from "../../history/folders.js";
import { HISTORY_DAYS } from "../../history/prune.js";
import { orHistoryWarning, writeWhole } from "../../history/writer.js";
import { isLocked, tryLock } from "../../host/flock.js";
import type { Machine } from "../../host/machine.js";
import { ownUid } from "../../host/users.js";

// Which lines of one file have succeeded in one folder. It is text: a line of JSON for each sweep that has worked on the
// file, and for each command a sign and a key. The sign turns from - to + in place, which needs no room on a full disk.

const FOLDER = "sweeps";
const LEDGER_FORMAT = 1;
const COMMAND_LINE = /^([+-]) ([\w-]+ \d+)\.$/;

const runSchema = v.object({
  format: v.literal(LEDGER_FORMAT),
  sweep: v.string(),
  /** Absent for a pipe. */
  path: v.optional(v.string()),
  cwd: v.string(),
  options: v.record(v.string(), v.unknown()),
});

/** One sweep's part in a ledger. */
export type LedgerRun = Omit<v.InferOutput<typeof runSchema>, "format">;

/** What a ledger is about. */
export interface Subject extends Pick<LedgerRun, "path" | "cwd"> {
  /** The first that have arrived. A pipe has nothing else to be known by. */
  commands: readonly string[];
}

export class Ledger {
  /** The sweeps that this one resumes, the first first. */
  readonly earlierRuns: LedgerRun[] = [];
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
    const id = this.earlierRuns.at(-1)?.sweep;
    const fix = `Wait for it with \`chipmux wait ${id}\`, or stop it with \`chipmux cancel ${id}\`.`;
    throw new ChipmuxError("STILL_IN_USE", `sweep ${id} is still running these lines`, fix);
  }

  /** Unless the sweep resumes another, what has succeeded before is forgotten. */
  begin(sweep: string): void {
    if (this.#fd === undefined)
      this.#fd = orHistoryWarning(this.#machine, () => replaceLedger(this.#machine, this.#subject, sweep));
  }

  /** The latest are those that a resume takes over. */
  noteOptions(sweep: string, options: object): void {
    const { path, cwd } = this.#subject;
    const run = JSON.stringify({ format: LEDGER_FORMAT, sweep, path, cwd, options });
    if (this.#fd !== undefined) orHistoryWarning(this.#machine, () => this.#append(`${run}\n`));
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

  /** Takes the room for these lines' signs. */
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
        this.earlierRuns.push(...parseRun(bytes.toString("utf8", offset, offset + line.length)));
      offset += line.length + 1;
    }
  }
}

function parseRun(text: string): LedgerRun[] {
  return orUndefined(() => [v.parse(runSchema, JSON.parse(text))]) ?? [];
}

function lastRunIn(path: string): LedgerRun | undefined {
  return parseRun(
    readFileSync(path, "utf8")
      .match(/^\{.*\}$/gm)
      ?.at(-1) ?? "",
  )[0];
}

function digestOf(text: string): string {
  return createHash("sha256").update(text).digest("base64url").slice(0, 20);
}

function nameOf({ path, cwd, commands }: Subject): string {
  return path === undefined
    ? `pipe.${digestOf(cwd)}.${digestOf(commands[0] ?? "")}`
    : `${digestOf(path)}.${digestOf(cwd)}`;
}

/** The latest first. */
function listLedgers(machine: Machine, prefix: string): string[] {
  const folders = listFolders(machine).flatMap(({ uid, path }) => (uid === ownUid() ? `${path}/${FOLDER}` : []));
  return folders
    .flatMap((folder) =>
      (orUndefined(() => readdirSync(folder)) ?? []).flatMap((name) =>
        name.startsWith(prefix) ? `${folder}/${name}` : [],
      ),
    )
    .sort((a, b) => statSync(b).mtimeMs - statSync(a).mtimeMs);
}

function findLedger(machine: Machine, subject: Subject): string | undefined {
  const { path, cwd, commands } = subject;
  const [same] = listLedgers(machine, nameOf(subject));
  if (same) return same;
  if (path === undefined) {
    // Its first line may have been edited.
    const digests = new Set(commands.map(digestOf));
    const sharesLine = (ledger: string) =>
      readFileSync(ledger, "latin1")
        .match(/(?<=^[+-] )[\w-]+/gm)
        ?.some((digest) => digests.has(digest));
    return listLedgers(machine, `pipe.${digestOf(cwd)}.`).find(sharesLine);
  }
  const [elsewhere] = listLedgers(machine, `${digestOf(path)}.`).flatMap((ledger) => lastRunIn(ledger)?.cwd ?? []);
  if (elsewhere === undefined) return undefined;
  throw usageError(`${path} was run in ${elsewhere}, not here`, "Resume it there, or leave out --resume.");
}

/** Undefined if a sweep that is still running needs the one that is there. */
function replaceLedger(machine: Machine, subject: Subject, sweep: string): number | undefined {
  const path = `${privateFolder(machine, FOLDER)}/${nameOf(subject)}`;
  if (orUndefined(() => isLocked(path, "shared"))) {
    const running = lastRunIn(path)?.sweep ?? "of yours";
    machine.warn(
      `sweep ${running} is running these lines already. This one runs them again, and --resume will not count it`,
    );
    return undefined;
  }
  pruneLedgers(dirname(path));
  const draft = `${dirname(path)}/${sweep}`;
  try {
    const fd = openSync(draft, "wx", 0o600);
    try {
      tryLock(fd, "exclusive");
      renameSync(draft, path);
      return fd;
    } catch (error) {
      closeSync(fd);
      throw error;
    }
  } catch (error) {
    // A later resume must not take the successes of an older sweep for this one's.
    for (const stale of [draft, path]) rmSync(stale, { force: true });
    throw error;
  }
}

/** A ledger stays for as long as its file does, however old it is. */
function pruneLedgers(folder: string): void {
  for (const path of readdirSync(folder).map((name) => `${folder}/${name}`)) {
    orUndefined(() => {
      if (Date.now() - statSync(path).mtimeMs < HISTORY_DAYS * DAY_MS) return;
      if (!existsSync(lastRunIn(path)?.path ?? "") && !isLocked(path, "shared")) rmSync(path);
    });
  }
}
