import { ChipmuxError, errnoOf, isShortage, messageOf, toChipmuxError, usageError } from "../../common/errors.js";
import { checkOptionNames } from "../../common/options.js";
import { discardArray } from "../../host/free-memory.js";
import { isPlainObject } from "../array/arguments.js";
import { describe } from "../array/describe.js";
import { byteLengthOf } from "../array/dtype.js";
import { Tensor } from "../tensor/tensor.js";
import { notTraceable, Trace } from "../tensor/trace.js";
import { View } from "../tensor/view.js";
import { parsePath } from "./checkpoint.js";
import { bytesInParts, isIndex, LENGTH_BYTES, METADATA_KEY, MOST_HEADER_BYTES, STORED_TYPES } from "./format.js";
import { replaceFile } from "./replace-file.js";
import { type Snapshot, snapshotOf } from "./snapshot.js";

export interface SaveSafetensorsOptions {
  /** Stored as the file's `__metadata__`. */
  metadata?: Readonly<Record<string, string>>;
}

interface Weight {
  name: string;
  view: View;
  /** Such as `BF16`. */
  type: string;
}

/** Writes the tensors, as they are at this call, to a safetensors file. If it fails, an earlier file stays whole. */
export async function saveSafetensors(
  path: string | URL,
  weights: Readonly<Record<string, Tensor>>,
  options: SaveSafetensorsOptions = {},
): Promise<void> {
  if (Trace.current) throw notTraceable("save tensors");
  checkOptionNames(options, ["metadata"]);
  const file = parsePath(path);
  if (isIndex(file)) throw usageError(`${file} would be taken for an index of shards`, "End its name in .safetensors.");
  const ordered = inFileOrder(parseWeights(weights));
  const header = encodeHeader(ordered, parseMetadata(options.metadata));

  const snapshots: Snapshot[] = [];
  try {
    // Nothing has been awaited yet, so the program cannot have changed a tensor.
    for (const { view } of ordered) snapshots.push(snapshotOf(view));
    await replaceFile(file, contentsOf(header, snapshots));
  } catch (error) {
    throw unwritable(file, error);
  } finally {
    for (const snapshot of snapshots) snapshot.release();
  }
}

function parseWeights(weights: unknown): Omit<Weight, "type">[] {
  const fix = 'Pass one flat object, such as { "layer.0.weight": tensor }.';
  if (!isPlainObject(weights)) throw usageError(`expected tensors by name, but got ${describe(weights)}`, fix);
  return Object.entries(weights).map(([name, tensor]) => {
    const view = Tensor.unwrap(tensor);
    if (!(view instanceof View)) {
      throw usageError(`expected ${describe(name)} to be a Tensor, but got ${describe(tensor)}`, fix);
    }
    if (name === METADATA_KEY) throw usageError(`a tensor cannot be named ${METADATA_KEY}`, "Rename it.");
    requireUnicode(name);
    return { name, view: view.live() };
  });
}

function parseMetadata(metadata: unknown): object | undefined {
  if (metadata == null) return undefined;
  const fix = "The format holds only strings, as in { metadata: { step: String(step) } }.";
  if (!isPlainObject(metadata)) throw usageError(`expected metadata by name, but got ${describe(metadata)}`, fix);
  for (const [key, value] of Object.entries(metadata)) {
    if (typeof value !== "string") {
      throw usageError(`expected the metadata ${describe(key)} to be a string, but got ${describe(value)}`, fix);
    }
    requireUnicode(key);
    requireUnicode(value);
  }
  return metadata;
}

/** Python's reader would refuse the whole file. */
function requireUnicode(text: string): void {
  if (!/\p{Surrogate}/u.test(text)) return;
  throw usageError(`${describe(text)} has half of a surrogate pair`, "Mend it with `toWellFormed()`.");
}

/** By dtype and then by name, as Python's writer has them. */
function inFileOrder(weights: Omit<Weight, "type">[]): Weight[] {
  const byName = weights.toSorted((a, b) => Buffer.compare(Buffer.from(a.name), Buffer.from(b.name)));
  return [...STORED_TYPES].flatMap(([type, { dtype }]) =>
    byName.filter(({ view }) => view.spec.dtype === dtype).map((weight) => ({ ...weight, type })),
  );
}

/** With its length before it, and the spaces after it that align the tensors. */
function encodeHeader(weights: readonly Weight[], metadata: object | undefined): Buffer {
  // An object would put names such as "0" first.
  const members: [string, object][] = metadata ? [[METADATA_KEY, metadata]] : [];
  let offset = 0;
  for (const { name, view, type } of weights) {
    const { dtype, shape, size } = view.spec;
    const end = offset + byteLengthOf(dtype, size);
    members.push([name, { dtype: type, shape, data_offsets: [offset, end] }]);
    offset = end;
  }
  const json = `{${members.map(([key, value]) => `${JSON.stringify(key)}:${JSON.stringify(value)}`)}}`;
  const length = Math.ceil(Buffer.byteLength(json) / LENGTH_BYTES) * LENGTH_BYTES;
  if (length > MOST_HEADER_BYTES) {
    const message = `the names and metadata take ${length} bytes, and the format allows ${MOST_HEADER_BYTES}`;
    throw new ChipmuxError("INVALID_SIZE", message, "Keep large metadata in a file of its own.");
  }
  const header = Buffer.alloc(LENGTH_BYTES + length, " ");
  header.writeBigUInt64LE(BigInt(length));
  header.write(json, LENGTH_BYTES);
  return header;
}

/** One tensor at a time is on the host. */
async function* contentsOf(header: Buffer, snapshots: readonly Snapshot[]): AsyncGenerator<Uint8Array> {
  yield header;
  for (const snapshot of snapshots) {
    const data = await snapshot.read();
    snapshot.release();
    for (const part of bytesInParts(data)) {
      yield part;
      discardArray(part);
    }
  }
}

function unwritable(path: string, error: unknown): ChipmuxError {
  if (error instanceof ChipmuxError) return error;
  const reason = errnoOf(error) === "ENOENT" ? "its folder does not exist" : messageOf(error);
  const fix = isShortage(error) ? toChipmuxError(error).fix : "Name a file in a writable folder with room for it.";
  return new ChipmuxError("BAD_FILE", `cannot write ${path}: ${reason}`, fix, { cause: error });
}
