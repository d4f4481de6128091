import { readdir, stat } from "node:fs/promises";
import { dirname, isAbsolute, join, resolve } from "node:path";
import { groupBy } from "../../common/collections.js";
import { ChipmuxError, usageError } from "../../common/errors.js";
import { isPlainObject } from "../array/arguments.js";
import { describe } from "../array/describe.js";
import { type Content, withContent } from "../files/content.js";
import { pathFrom, unreadable } from "../files/paths.js";
import { isIndex, MOST_HEADER_BYTES } from "./format.js";
import { type Entry, type Header, readHeader } from "./header.js";
import { readJsonObject } from "./json.js";

// Finds the files of a checkpoint, and opens them.

export interface CheckpointFile {
  path: string;
  /** The tensors that an index expects of it. Without an index, all of them count. */
  names?: ReadonlySet<string>;
}

/** What transformers looks for in a folder, in its order. */
const USUAL_NAMES = ["model.safetensors", "model.safetensors.index.json"];
const NUMBERED_SHARD = /-\d+-of-\d+\.safetensors$/;

export function parsePath(given: unknown): string {
  const path = pathFrom(given);
  if (path) return resolve(path);
  throw usageError(`expected a path or a file URL, but got ${describe(given)}`, "Name a file on this host.");
}

/** @param path That of a file, an index or a folder. */
export async function findFiles(path: string): Promise<CheckpointFile[]> {
  const file = await reading(path, async () => ((await stat(path)).isDirectory() ? checkpointIn(path) : path));
  return isIndex(file) ? readIndex(file) : [{ path: file }];
}

export function withHeader<T>(
  { path, names }: CheckpointFile,
  use: (header: Header, content: Content) => T | Promise<T>,
): Promise<T> {
  return withFile(path, async (content) => {
    const { metadata, entries } = await readHeader(path, content);
    return use({ metadata, entries: names ? pickEntries(path, entries, names) : entries }, content);
  });
}

async function checkpointIn(folder: string): Promise<string> {
  const names = (await readdir(folder)).filter((name) => !name.startsWith(".")).sort();
  const candidates = names.filter((name) => /\.safetensors(\.index\.json)?$/.test(name) && !NUMBERED_SHARD.test(name));
  const found = candidates.length === 1 ? candidates[0] : USUAL_NAMES.find((name) => candidates.includes(name));
  if (found) return join(folder, found);
  if (candidates.length > 1) {
    const message = `${folder} has several checkpoints: ${describe(candidates)}`;
    throw new ChipmuxError("BAD_FILE", message, "Give the path of one.");
  }
  const message = `expected a safetensors file or an index of shards in ${folder}, but it has ${describe(names)}`;
  const fix = "Finish the download. In Hugging Face's cache, name a folder under snapshots/.";
  throw new ChipmuxError("BAD_FILE", message, fix);
}

async function readIndex(path: string): Promise<CheckpointFile[]> {
  const refuse = (problem: string) =>
    new ChipmuxError("BAD_FILE", `the index ${path} ${problem}`, "Name a model.safetensors.index.json that is whole.");
  const { weight_map: files } = await withFile(path, (content) => {
    if (content.size > MOST_HEADER_BYTES) throw refuse(`has more than ${MOST_HEADER_BYTES} bytes`);
    return readJsonObject(content, { start: 0, end: content.size }, refuse);
  });
  if (!isPlainObject(files)) throw refuse("has no weight_map");
  return Array.from(
    groupBy(Object.keys(files), (name) => files[name]),
    ([file, names]) => {
      if (!staysInFolder(file)) throw refuse(`names ${describe(file)}, which is no file within its folder`);
      return { path: join(dirname(path), file), names: new Set(names) };
    },
  );
}

/** Links are followed all the same, since every file of a snapshot in Hugging Face's cache is one. */
function staysInFolder(file: unknown): file is string {
  return typeof file === "string" && !isAbsolute(file) && !file.split("/").includes("..");
}

function pickEntries(path: string, entries: readonly Entry[], names: ReadonlySet<string>): Entry[] {
  const present = new Set(entries.map(({ name }) => name));
  const missing = [...names].find((name) => !present.has(name));
  if (missing === undefined) return entries.filter(({ name }) => names.has(name));
  const message = `${path} lacks the tensor ${describe(missing)}, which the index expects there`;
  throw new ChipmuxError("BAD_FILE", message, "Download the index and its shards again, from one revision.");
}

function withFile<T>(path: string, use: (content: Content) => Promise<T>): Promise<T> {
  return reading(path, () => withContent({ path }, use));
}

function reading<T>(path: string, read: () => Promise<T>): Promise<T> {
  return read().catch((error) => {
    throw unreadable(path, error);
  });
}
