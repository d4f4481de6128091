import { execFile } from "node:child_process";
import { createHash } from "node:crypto";
import * as fs from "node:fs";
import { dirname, join } from "node:path";
import { promisify } from "node:util";
import { ChipmuxError, messageOf, orUndefined } from "../../common/errors.js";
import { cacheFolder } from "../../host/cache-folder.js";
import type { Environment } from "../../host/host.js";
import { type Entry, standaloneContents } from "./contents.js";

/** The one folder at the top of the archive. */
const TOP = "chipmux";
const HASH_LENGTH = 20;
const KEPT_ARCHIVES = 4;
const STALE_MS = 3_600_000;
/** Equal contents give equal bytes, and root does not unpack files that belong to whoever packed them. */
const TAR_FLAGS = ["--sort=name", "--mtime=2020-01-01Z", "--owner=0", "--group=0", "--numeric-owner"];

export interface StandaloneOptions {
  /** Leaves out the types, the manual and the examples. */
  lean?: boolean;
  env?: Environment;
}

export interface StandaloneArchive {
  /** A `.tar.gz` in this user's cache. It unpacks to `chipmux/`, whose command is `bin/chipmux`. */
  path: string;
  /** Of its contents, so the same wherever equal installations are packed. */
  hash: string;
}

/** Packs the running Node with this installation, for a host of the same architecture that has no Node. */
export async function packStandalone({
  lean = false,
  env = process.env,
}: StandaloneOptions = {}): Promise<StandaloneArchive> {
  const entries = standaloneContents(lean);
  const folder = cacheFolder(env, "standalone");
  const archiveOf = (hash: string) => ({ path: join(folder, `${hash}.tar.gz`), hash });
  // Reading every byte takes half a second, so the hash is remembered for as long as no file is touched.
  const memo = join(folder, `${digest(entries, identityOf)}.hash`);
  try {
    const remembered = orUndefined(() => fs.readFileSync(memo, "utf8"));
    const archive = archiveOf(remembered || digest(entries, (source) => fs.readFileSync(source)));
    if (fs.existsSync(archive.path)) orUndefined(() => fs.utimesSync(archive.path, new Date(), new Date()));
    else {
      // Archives are programs, so nobody else may write them.
      fs.mkdirSync(folder, { recursive: true, mode: 0o700 });
      // Somebody is waiting for a lean one. The fastest level takes a third of the time, for a tenth more bytes.
      await writeArchive(entries, archive.path, lean ? "gzip -1" : "gzip");
      tidy(folder);
    }
    if (!remembered) fs.writeFileSync(memo, archive.hash);
    return archive;
  } catch (cause) {
    const fix = "It needs GNU tar, gzip and 200 MB. CHIPMUX_CACHE_DIR names another folder.";
    throw new ChipmuxError("SYSTEM_ERROR", `cannot pack chipmux in ${folder}: ${messageOf(cause).trim()}`, fix, {
      cause,
    });
  }
}

function digest(entries: Entry[], summarize: (source: string) => string | Buffer): string {
  const hash = createHash("sha256");
  for (const entry of entries) {
    const content = "text" in entry ? entry.text : summarize(entry.source);
    hash.update(`${entry.path}\0${content.length}\0`).update(content);
  }
  return hash.digest("hex").slice(0, HASH_LENGTH);
}

/** The change time, because npm gives every file that it installs the same modification time. */
function identityOf(source: string): string {
  const { dev, ino, size, ctimeMs } = fs.statSync(source);
  return [dev, ino, size, ctimeMs].join();
}

async function writeArchive(entries: Entry[], path: string, compressor: string): Promise<void> {
  const stage = fs.mkdtempSync(`${path}.`);
  try {
    for (const entry of entries) {
      const copy = join(stage, TOP, entry.path);
      fs.mkdirSync(dirname(copy), { recursive: true });
      if ("text" in entry) fs.writeFileSync(copy, entry.text);
      else await fs.promises.copyFile(entry.source, copy, fs.constants.COPYFILE_FICLONE);
      fs.chmodSync(copy, entry.executable ? 0o755 : 0o644);
    }
    const partial = join(stage, "partial");
    const flags = [...TAR_FLAGS, "--mode=u=rwX,go=rX,a-s", `--use-compress-program=${compressor}`];
    await promisify(execFile)("tar", ["-cf", partial, ...flags, "-C", stage, TOP]);
    fs.renameSync(partial, path);
  } finally {
    fs.rmSync(stage, { recursive: true, force: true });
  }
}

/** Keeps the archives used last. Of the rest, what is old is a remembered hash, or is left from an interrupted packing. */
function tidy(folder: string): void {
  const entries = fs
    .readdirSync(folder)
    .map((name) => join(folder, name))
    .flatMap((path) => orUndefined(() => ({ path, ageMs: Date.now() - fs.statSync(path).mtimeMs })) ?? [])
    .sort((a, b) => a.ageMs - b.ageMs);
  const archives = entries.filter(({ path }) => path.endsWith(".tar.gz"));
  const stale = entries.filter((entry) => !archives.includes(entry) && entry.ageMs > STALE_MS);
  for (const { path } of [...archives.slice(KEPT_ARCHIVES), ...stale])
    fs.rmSync(path, { recursive: true, force: true });
}
