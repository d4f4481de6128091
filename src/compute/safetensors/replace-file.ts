import { randomBytes } from "node:crypto";
import { type FileHandle, open, rename, rm, stat } from "node:fs/promises";
import { dirname, join } from "node:path";
import { errnoOf } from "../../common/errors.js";

const PERMISSIONS = 0o777;

/** By path, the latest replacement that is under way. */
const latest = new Map<string, Promise<void>>();

/**
 * Gives `path` new contents, all or nothing, even if the host loses power. A link is replaced, not written through.
 * Calls for one path take effect in their order, so that a slow one cannot undo a later one.
 */
export async function replaceFile(path: string, contents: AsyncIterable<Uint8Array>): Promise<void> {
  const replace = () => writeAndRename(path, contents);
  const own = latest.get(path)?.then(replace, replace) ?? replace();
  latest.set(path, own);
  try {
    await own;
  } finally {
    if (latest.get(path) === own) latest.delete(path);
  }
}

async function writeAndRename(path: string, contents: AsyncIterable<Uint8Array>): Promise<void> {
  const mode = await permissionsOf(path);
  const draft = join(dirname(path), `.chipmux-${randomBytes(8).toString("hex")}.partial`);
  const file = await open(draft, "wx", mode);
  try {
    try {
      // The umask has taken some away. A mounted bucket has none to set.
      if (mode !== undefined) await file.chmod(mode).catch(() => {});
      for await (const bytes of contents) await writeAll(file, bytes);
      await file.sync();
    } finally {
      await file.close();
    }
    await rename(draft, path);
  } catch (error) {
    await rm(draft, { force: true });
    throw error;
  }
  // The file is in place by now, and some file systems cannot sync a folder.
  await syncFolder(dirname(path)).catch(() => {});
}

/** `writeFile` would wait for the event loop after every half megabyte, and so for a step of a loop that trains. */
async function writeAll(file: FileHandle, bytes: Uint8Array): Promise<void> {
  for (let done = 0; done < bytes.length; ) done += (await file.write(bytes, done)).bytesWritten;
}

/** Undefined if there is no file yet. */
async function permissionsOf(path: string): Promise<number | undefined> {
  const stats = await stat(path).catch((error) => {
    if (errnoOf(error) !== "ENOENT") throw error;
  });
  if (!stats) return undefined;
  if (stats.isFile()) return stats.mode & PERMISSIONS;
  throw new Error("it is not a file");
}

async function syncFolder(path: string): Promise<void> {
  const folder = await open(path, "r");
  await folder.sync().finally(() => folder.close());
}
