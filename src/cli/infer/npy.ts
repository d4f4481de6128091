import { constants } from "node:buffer";
import { range, sum } from "../../common/collections.js";
import { ChipmuxError } from "../../common/errors.js";
import { byteLengthOf, type DType, type TypedArray } from "../../compute/array/dtype.js";
import { newArray } from "../../compute/array/memory.js";
import { reorder, rowMajorOrder } from "../../compute/array/reorder.js";
import { parseShape, type Spec, specOf } from "../../compute/array/shape.js";
import type { HostArray } from "../../compute/array/values.js";

// NumPy's .npy format: a magic string, a version, the length of a Python dict literal, that literal, and the elements.

const MAGIC = "\x93NUMPY";
const ALIGNMENT = 64;
const LONGEST_HEADER = 2 ** 20;
/** Node reads less than 2 GiB in one call. */
const PIECE_BYTES = 2 ** 30;
const SWAPS: Record<number, "swap16" | "swap32" | "swap64"> = { 2: "swap16", 4: "swap32", 8: "swap64" };

const CODES: Partial<Record<DType, string>> = {
  bool: "b1",
  uint8: "u1",
  int8: "i1",
  uint16: "u2",
  int16: "i2",
  uint32: "u4",
  int32: "i4",
  uint64: "u8",
  int64: "i8",
  float16: "f2",
  float32: "f4",
  float64: "f8",
};

export function hasNpyForm(dtype: DType): boolean {
  return dtype in CODES;
}

/** Bytes that are read once, in order. */
export interface ByteSource {
  /** Unknown for a pipe. */
  size?: number;
  /** Gives how many bytes it has put at the start of `target`, which is 0 only at the end. */
  read(target: Uint8Array): number;
}

interface Header {
  spec: Spec;
  isBigEndian: boolean;
  isColumnMajor: boolean;
  /** Where in the file the elements start. */
  end: number;
}

/**
 * Throws a ChipmuxError for an array that this process cannot hold. For a bad file, it throws an Error whose message
 * continues a sentence about the file.
 */
export function readNpy(source: ByteSource): HostArray {
  const { spec, isBigEndian, isColumnMajor, end } = readHeader(source);
  const { dtype, shape } = spec;
  const byteLength = byteLengthOf(dtype, spec.size);
  const wrongLength = (found: number | string) =>
    new Error(`has ${found} bytes of data, where ${spec.key} has ${byteLength}`);
  if (source.size !== undefined && source.size - end !== byteLength) throw wrongLength(source.size - end);

  const data = allocate(spec);
  const pieces = piecesOf(data);
  const found = sum(pieces.map((piece) => fill(piece, source)));
  if (found < byteLength) throw wrongLength(found);
  if (source.read(new Uint8Array(1)) > 0) throw wrongLength(`more than ${byteLength}`);
  const swap = isBigEndian && SWAPS[data.BYTES_PER_ELEMENT];
  if (swap) for (const piece of pieces) piece[swap]();
  return { data: isColumnMajor ? toRowMajor(data, spec) : data, dtype, shape };
}

function readHeader(source: ByteSource): Header {
  const damaged = () => new Error("has a damaged header");
  const take = (length: number) => {
    const bytes = Buffer.alloc(length);
    if (fill(bytes, source) < length) throw damaged();
    return bytes;
  };
  const opening = Buffer.alloc(MAGIC.length + 2);
  fill(opening, source);
  const magic = opening.toString("latin1", 0, MAGIC.length);
  if (magic.startsWith("PK")) throw new Error("is an .npz archive, not one array");
  if (magic !== MAGIC) throw new Error("is not an .npy file");
  const lengthWidth = opening[MAGIC.length] === 1 ? 2 : 4;
  const length = take(lengthWidth).readUIntLE(0, lengthWidth);
  if (length > LONGEST_HEADER) throw damaged();
  const dict = take(length).toString("latin1");

  const [, order, code] = dict.match(/['"]descr['"]\s*:\s*['"]([<>|=]?)(\w+)/) ?? [];
  const dtype = (Object.keys(CODES) as DType[]).find((candidate) => CODES[candidate] === code);
  const sizes = dict.match(/['"]shape['"]\s*:\s*\(([\d\s,L]*)\)/)?.[1];
  if (sizes === undefined) throw damaged();
  if (!dtype) throw new Error(`holds ${code ? `the dtype ${code}` : "records"}, not plain numbers`);
  return {
    spec: specOf(dtype, (sizes.match(/\d+/g) ?? []).map(Number)),
    isBigEndian: order === ">",
    isColumnMajor: /['"]fortran_order['"]\s*:\s*True/.test(dict),
    end: opening.length + lengthWidth + length,
  };
}

/** Gives how many bytes there were, which is fewer than fit only at the end of the source. */
function fill(target: Uint8Array, source: ByteSource): number {
  let filled = 0;
  while (filled < target.length) {
    const count = source.read(target.subarray(filled));
    if (count === 0) break;
    filled += count;
  }
  return filled;
}

function allocate(spec: Spec): TypedArray {
  parseShape(spec.shape);
  if (spec.size <= constants.MAX_LENGTH) return newArray(spec);
  const message = `${spec.key} has ${spec.size} elements, but this Node's arrays hold at most ${constants.MAX_LENGTH}`;
  throw new ChipmuxError("INVALID_SIZE", message, "Split it into smaller arrays, or use Node 22 or later.");
}

/** Views of an array's memory, in order. In Node 20 no one view of bytes spans more than 4 GiB, though the array may. */
function piecesOf({ buffer, byteOffset, byteLength }: TypedArray): Buffer[] {
  return range(Math.ceil(byteLength / PIECE_BYTES)).map((index) => {
    const start = index * PIECE_BYTES;
    return Buffer.from(buffer, byteOffset + start, Math.min(PIECE_BYTES, byteLength - start));
  });
}

/** The header and then the elements. */
export function formatNpy({ data, dtype, shape }: HostArray): Uint8Array[] {
  const order = data.BYTES_PER_ELEMENT === 1 ? "|" : "<";
  const sizes = shape.map((size) => `${size},`).join(" ");
  const dict = `{'descr': '${order}${CODES[dtype]}', 'fortran_order': False, 'shape': (${sizes}), }`;
  const prefix = `${MAGIC}\x01\0\0\0`;
  const length = Math.ceil((prefix.length + dict.length + 1) / ALIGNMENT) * ALIGNMENT;
  const header = Buffer.from(`${(prefix + dict).padEnd(length - 1)}\n`, "latin1");
  header.writeUInt16LE(length - prefix.length, 8);
  return [header, ...piecesOf(data)];
}

/** From Fortran's order, in which NumPy saves a transposed array unasked. */
function toRowMajor(data: TypedArray, spec: Spec): TypedArray {
  const result = newArray(spec);
  const order = rowMajorOrder(spec.shape.length);
  reorder(spec.shape, data, order.toReversed(), result, order);
  return result;
}
