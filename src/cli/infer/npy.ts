import { product, range } from "../../common/collections.js";
import { arrayTypeOf, byteLengthOf, bytesOf, type DType } from "../../compute/dtype.js";
import { newArray } from "../../compute/memory.js";
import { parseShape, type Shape, specOf } from "../../compute/shape.js";
import type { HostArray } from "../../compute/values.js";

// NumPy's .npy format: a magic string, a version, the length of a Python dict literal, that literal, and the elements.

const MAGIC = "\x93NUMPY";
const ALIGNMENT = 64;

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

/** Throws an Error whose message continues a sentence about the file. */
export function parseNpy(file: Buffer): HostArray {
  const head = file.toString("latin1", 0, MAGIC.length);
  if (head.startsWith("PK")) throw new Error("is an .npz archive, not one array");
  if (head !== MAGIC || file.length < 12) throw new Error("is not an .npy file");
  const [headerStart, headerLength] = file[6] === 1 ? [10, file.readUInt16LE(8)] : [12, file.readUInt32LE(8)];
  const header = file.toString("latin1", headerStart, headerStart + Math.min(headerLength, 65536));

  const [, order, code] = header.match(/['"]descr['"]\s*:\s*['"]([<>|=]?)(\w+)/) ?? [];
  const dtype = (Object.keys(CODES) as DType[]).find((candidate) => CODES[candidate] === code);
  const sizes = header.match(/['"]shape['"]\s*:\s*\(([\d\s,L]*)\)/)?.[1];
  if (sizes === undefined) throw new Error("has a damaged header");
  if (!dtype) throw new Error(`holds ${code ? `the dtype ${code}` : "records"}, not plain numbers`);
  const shape = parseShape((sizes.match(/\d+/g) ?? []).map(Number));

  const body = file.subarray(headerStart + headerLength);
  const byteLength = byteLengthOf(dtype, product(shape));
  if (body.length !== byteLength)
    throw new Error(`has ${body.length} bytes of data, where ${dtype}[${shape}] has ${byteLength}`);
  const data = newArray(specOf(dtype, shape));
  const bytes = bytesOf(data);
  const width = arrayTypeOf(dtype).BYTES_PER_ELEMENT;
  if (/['"]fortran_order['"]\s*:\s*True/.test(header)) copyFromColumnMajor(body, bytes, shape, width);
  else bytes.set(body);
  if (order === ">") for (let at = 0; at < bytes.length; at += width) bytes.subarray(at, at + width).reverse();
  return { data, dtype, shape };
}

/** NumPy saves a transposed array in this order unasked. */
function copyFromColumnMajor(source: Uint8Array, target: Uint8Array, shape: Shape, width: number): void {
  const strides = range(shape.length).map((axis) => width * product(shape.slice(0, axis)));
  let written = 0;
  const walk = (axis: number, at: number): void => {
    const [size = width, stride = 1] = [shape[axis], strides[axis]];
    for (let index = 0; index < size; index++) {
      if (axis < shape.length) walk(axis + 1, at + index * stride);
      else target[written++] = source[at + index] as number;
    }
  };
  if (target.length > 0) walk(0, 0);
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
  return [header, bytesOf(data)];
}
