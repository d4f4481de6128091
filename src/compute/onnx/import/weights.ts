import { realpath, stat } from "node:fs/promises";
import { dirname, isAbsolute, join, relative } from "node:path";
import { PbfReader } from "pbf";
import { errnoOf } from "../../../common/errors.js";
import { describe } from "../../array/describe.js";
import { byteLengthOf, bytesOf, type DType, type TypedArray } from "../../array/dtype.js";
import { newArray } from "../../array/memory.js";
import { parseShape, type Spec } from "../../array/shape.js";
import { bytesAt, type Content, withContent } from "../../files/content.js";
import { exactVarints, LENGTH_DELIMITED, type Span } from "../protobuf.js";
import { type Attribute, ONNX, type Weight as Stored } from "../schema.js";
import type { Weight } from "./definition.js";
import { storedSpec } from "./narrow.js";

/** Up to this, a weight is part of the graph, where it can decide a shape. */
const MOST_EMBEDDED_ELEMENTS = 256;

/** A weight that is to lie on the device. */
export interface LargeWeight {
  spec: Spec;
  /** Only while the model's content is open. */
  read(): Promise<TypedArray>;
}

/** Finds the elements of a model's weights, and reads those of the small ones. */
export class Weights {
  readonly large: LargeWeight[] = [];
  /** How much of them lies in other files than the model. */
  externalBytes = 0;
  readonly #content: Content;
  readonly #path?: string;
  /** A function's are met again at each call. */
  readonly #known = new Map<Stored, Weight>();
  /** By the name that the model gives each. Hundreds of weights often share one. */
  readonly #files = new Map<string, { path: string; size: number }>();

  constructor(content: Content, path: string | undefined) {
    this.#content = content;
    this.#path = path;
  }

  async add(stored: Stored, dtype: DType): Promise<Weight> {
    const known = this.#known.get(stored);
    if (known) return known;
    const shape = parseShape(stored.shape ?? []);
    const spec = storedSpec(dtype, shape);
    const read = stored.isExternal ? await this.#findExternal(stored, spec) : () => this.#readWithin(stored, spec);
    const weight =
      spec.size <= MOST_EMBEDDED_ELEMENTS
        ? { dtype, shape, data: await read() }
        : { dtype, shape, index: this.large.push({ spec, read }) - 1 };
    this.#known.set(stored, weight);
    return weight;
  }

  /** The attribute's one integer or its list, with all their bits. */
  async integersOf({ span }: Attribute): Promise<BigInt64Array> {
    const bytes = await bytesAt(this.#content, span);
    const fields = [ONNX.numberOf("Attribute", "integer"), ONNX.numberOf("Attribute", "integers")];
    const encoded = new PbfReader(bytes).readFields((field, parts, reader) => {
      if (!fields.includes(field)) return;
      const length = reader.type === LENGTH_DELIMITED ? reader.readVarint() : undefined;
      const start = reader.pos;
      if (length === undefined) reader.readVarint();
      else reader.pos += length;
      parts.push(bytes.subarray(start, reader.pos));
    }, [] as Uint8Array[]);
    return BigInt64Array.from(exactVarints(Buffer.concat(encoded)));
  }

  async #readWithin(stored: Stored, spec: Spec): Promise<TypedArray> {
    const raw = stored.raw ?? stored.floats ?? stored.doubles;
    if (raw) return readRaw(stored, spec, this.#content, raw);
    const listed = stored.int32s ?? stored.int64s ?? stored.uint64s ?? { start: 0, end: 0 };
    if (listed.end - listed.start < spec.size) throw wrongSize(stored, spec);
    const data = newArray(spec);
    let count = 0;
    for (const value of exactVarints(await bytesAt(this.#content, listed)))
      data[count++] = data.BYTES_PER_ELEMENT === 8 ? value : Number(value);
    if (count !== spec.size) throw wrongSize(stored, spec);
    return data;
  }

  /** Checks that it is all there, and gives what reads it. */
  async #findExternal(stored: Stored, spec: Spec): Promise<LargeWeight["read"]> {
    const setting = (key: string) => stored.storage?.findLast((each) => each.key === key)?.value;
    const [location, start] = [setting("location") ?? "", Number(setting("offset") ?? 0)];
    const end = start + Number(setting("length") ?? byteLengthOf(spec.dtype, spec.size));
    const { path, size } = await this.#fileAt(location);
    if (!Number.isInteger(start) || start < 0 || end > size) throw wrongSize(stored, spec);
    this.externalBytes += end - start;
    return () => withContent({ path }, (content) => readRaw(stored, spec, content, { start, end }));
  }

  async #fileAt(location: string): Promise<{ path: string; size: number }> {
    const known = this.#files.get(location);
    if (known) return known;
    const path = await this.#locate(location);
    const stats = await stat(path);
    if (!stats.isFile()) throw new Error(`its weights in ${describe(location)} are not a file`);
    const file = { path, size: stats.size };
    this.#files.set(location, file);
    return file;
  }

  /**
   * A model from a stranger must not read the user's other files. It may itself be a link, as in Hugging Face's cache,
   * and its weights are then links to the same folder.
   */
  async #locate(location: string): Promise<string> {
    if (!this.#path) throw new Error("its weights are in other files, but it was given as bytes");
    const path = await realpath(join(dirname(this.#path), location)).catch((error) => {
      throw new Error(`its weights in ${location} cannot be read (${errnoOf(error)})`);
    });
    const folders = [await realpath(dirname(this.#path)), dirname(await realpath(this.#path))];
    const isWithin = (folder: string) => relative(folder, path).split("/")[0] !== "..";
    if (!isAbsolute(location) && folders.some(isWithin)) return path;
    throw new Error(`its weights in ${location} lie outside its folder`);
  }
}

async function readRaw(
  stored: Stored,
  spec: Spec,
  content: Content,
  { start, end }: Pick<Span, "start" | "end">,
): Promise<TypedArray> {
  if (end - start !== byteLengthOf(spec.dtype, spec.size)) throw wrongSize(stored, spec);
  const data = newArray(spec);
  await content.copyTo(bytesOf(data), start);
  return data;
}

function wrongSize({ name = "" }: Stored, { key }: Spec): Error {
  return new Error(`the data of its weight "${name}" is not that of ${key}, or has been cut short`);
}
