import { product } from "../../common/collections.js";
import { ChipmuxError } from "../../common/errors.js";
import { isPlainObject } from "../array/arguments.js";
import { describe } from "../array/describe.js";
import type { Shape } from "../array/shape.js";
import { type Content, GIT_LFS_POINTER, headAt } from "../files/content.js";
import { LENGTH_BYTES, METADATA_KEY, type Metadata, MOST_HEADER_BYTES, STORED_TYPES } from "./format.js";
import { readJsonObject } from "./json.js";

export interface Entry {
  name: string;
  /** Such as `BF16`. It may be one that is newer than `STORED_TYPES`. */
  type: string;
  shape: Shape;
  /** These two count from the start of the file. */
  start: number;
  end: number;
}

export interface Header {
  metadata: Metadata;
  /** In the order of their bytes. */
  entries: Entry[];
}

const DOWNLOAD_AGAIN = "Download or save it again.";

/** What is often found in a checkpoint's place. */
const OTHER_FILES: [start: RegExp, kind: string, fix: string][] = [
  [GIT_LFS_POINTER, "a Git LFS pointer", "Fetch it with `git lfs pull`."],
  [/^(\xef\xbb\xbf)?\s*<[!?a-z]/i, "a web page", "Download the file itself, and sign in if its site asks for that."],
  [
    // biome-ignore lint/suspicious/noControlCharactersInRegex: these formats start with such bytes.
    /^(PK\x03\x04|\x80[\x02-\x05])/,
    "a pickle or a zip archive, as torch.save writes",
    "Convert it in Python: safetensors.torch.save_file(torch.load(path), newPath).",
  ],
  [/^GGUF/, "a GGUF file", "Download the model's safetensors files instead."],
  [/^\s*\{\s*"/, "JSON", "It may be a server's error message. An index's name must end in .json."],
];

/** Gives only a header that accounts for every byte of the file, once. */
export async function readHeader(path: string, content: Content): Promise<Header> {
  const dataStart = LENGTH_BYTES + (await readHeaderLength(path, content));
  const { [METADATA_KEY]: metadata, ...tensors } = await readJsonObject(
    content,
    { start: LENGTH_BYTES, end: dataStart },
    (problem) => damaged(path, `its header ${problem}`),
  );
  const entries = Object.entries(tensors)
    .map(([name, given]) => parseEntry(path, name, given, dataStart))
    .sort((a, b) => a.start - b.start || a.end - b.end);
  requireTiling(path, entries, dataStart, content.size);
  return { metadata: parseMetadata(path, metadata ?? {}), entries };
}

async function readHeaderLength(path: string, content: Content): Promise<number> {
  if (content.size < LENGTH_BYTES) throw cutShort(path, content.size, LENGTH_BYTES);
  const head = await headAt(content, 0);
  const length = head.readBigUInt64LE();
  // Only now is the start compared with others, since a true length may look like any of them.
  if (length > MOST_HEADER_BYTES) {
    refuseOtherFile(path, head);
    throw damaged(path, `its header claims ${length} bytes, and the format allows ${MOST_HEADER_BYTES}`);
  }
  const end = LENGTH_BYTES + Number(length);
  if (end > content.size) throw cutShort(path, content.size, end);
  return Number(length);
}

function refuseOtherFile(path: string, head: Buffer): void {
  const [, kind, fix] = OTHER_FILES.find(([start]) => start.test(head.toString("latin1"))) ?? [];
  if (fix) throw new ChipmuxError("BAD_FILE", `expected a safetensors file, but ${path} is ${kind}`, fix);
}

function parseEntry(path: string, name: string, given: unknown, dataStart: number): Entry {
  const refuse = (problem: string) => damaged(path, `the tensor ${describe(name)} ${problem}`);
  if (!isPlainObject(given)) throw refuse(`is described by ${describe(given)}`);
  const { dtype: type, shape, data_offsets: offsets } = given;
  if (typeof type !== "string") throw refuse(`has the dtype ${describe(type)}`);
  if (!isListOfCounts(shape)) throw refuse(`has the shape ${describe(shape)}`);
  const [start, end] = isListOfCounts(offsets) && offsets.length === 2 ? offsets : [];
  if (start === undefined || end === undefined || end < start) throw refuse(`has the offsets ${describe(offsets)}`);

  const bits = STORED_TYPES.get(type)?.bits;
  const needed = bits && (product(shape) * bits) / 8;
  if (needed !== undefined && needed !== end - start) {
    throw refuse(`has ${end - start} bytes, but ${type} of shape ${describe(shape)} takes ${needed}`);
  }
  return { name, type, shape, start: dataStart + start, end: dataStart + end };
}

function isListOfCounts(value: unknown): value is number[] {
  return Array.isArray(value) && value.every((count) => Number.isSafeInteger(count) && count >= 0);
}

function requireTiling(path: string, entries: readonly Entry[], dataStart: number, size: number): void {
  let [position, previous] = [dataStart, ""];
  for (const { name, start, end } of entries) {
    if (start < position) throw damaged(path, `the tensors ${describe(previous)} and ${describe(name)} overlap`);
    if (start > position) throw damaged(path, `no tensor has the ${start - position} bytes before ${describe(name)}`);
    [position, previous] = [end, name];
  }
  if (position > size) throw cutShort(path, size, position);
  if (position < size) throw damaged(path, `no tensor has its last ${size - position} bytes`);
}

function parseMetadata(path: string, given: unknown): Metadata {
  if (isPlainObject(given) && Object.values(given).every((value) => typeof value === "string")) {
    return given as Metadata;
  }
  throw damaged(path, `its ${METADATA_KEY} is not an object of strings`);
}

function damaged(path: string, problem: string): ChipmuxError {
  return new ChipmuxError("BAD_FILE", `${path} is not a valid safetensors file: ${problem}`, DOWNLOAD_AGAIN);
}

function cutShort(path: string, size: number, needed: number): ChipmuxError {
  const message = `${path} is cut short: it has ${size} bytes, and needs at least ${needed}`;
  return new ChipmuxError("BAD_FILE", message, DOWNLOAD_AGAIN);
}
