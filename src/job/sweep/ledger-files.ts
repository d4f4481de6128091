import { createHash } from "node:crypto";
import { closeSync, existsSync, openSync, readdirSync, readFileSync, renameSync, rmSync, statSync } from "node:fs";
import { dirname } from "node:path";
import * as v from "valibot";
import { DAY_MS } from "../../common/duration.js";
import { orUndefined, usageError } from "../../common/errors.js";
import { listFolders, privateFolder } from "../../history/folders.js";
import { HISTORY_DAYS } from "../../history/prune.js";
import { isLocked, tryLock } from "../../host/flock.js";
import type { Machine } from "../../host/machine.js";
import { ownUid } from "../../host/users.js";

// Which ledger belongs to which sweep: how one is named, found, replaced and pruned.

const FOLDER = "sweeps";
export const LEDGER_FORMAT = 1;

const sweepSchema = v.object({
  format: v.literal(LEDGER_FORMAT),
  sweep: v.string(),
  /** Absent for a pipe. */
  path: v.optional(v.string()),
  cwd: v.string(),
  options: v.record(v.string(), v.unknown()),
});

/** One sweep's part in a ledger. */
export type LedgerSweep = Omit<v.InferOutput<typeof sweepSchema>, "format">;

/** What a ledger is about. */
export interface Subject extends Pick<LedgerSweep, "path" | "cwd"> {
  /** The first that have arrived. A pipe has nothing else to be known by. */
  commands: readonly string[];
}

export function parseSweep(text: string): LedgerSweep[] {
  return orUndefined(() => [v.parse(sweepSchema, JSON.parse(text))]) ?? [];
}

function lastSweepIn(path: string): LedgerSweep | undefined {
  const sweeps = readFileSync(path, "utf8").match(/^\{.*\}$/gm) ?? [];
  return sweeps.flatMap(parseSweep).at(-1);
}

export function digestOf(text: string): string {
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

export function findLedger(machine: Machine, subject: Subject): string | undefined {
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
  const [elsewhere] = listLedgers(machine, `${digestOf(path)}.`).flatMap((ledger) => lastSweepIn(ledger)?.cwd ?? []);
  if (elsewhere === undefined) return undefined;
  throw usageError(`${path} was run in ${elsewhere}, not here`, "Resume it there, or leave out --resume.");
}

/** Undefined if a sweep that is still running needs the one that is there. */
export function replaceLedger(machine: Machine, subject: Subject, sweep: string): number | undefined {
  const path = `${privateFolder(machine, FOLDER)}/${nameOf(subject)}`;
  if (orUndefined(() => isLocked(path, "shared"))) {
    const running = lastSweepIn(path)?.sweep ?? "of yours";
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
      if (!existsSync(lastSweepIn(path)?.path ?? "") && !isLocked(path, "shared")) rmSync(path);
    });
  }
}
