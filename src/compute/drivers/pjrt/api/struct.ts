import { koffi, readMemory } from "../../../../host/native.js";

// Each of PJRT's structures starts with its size and a list of extensions. In all that we use, each field after those
// lies in an 8-byte word of its own.

export type Pointer = bigint;

/** An array or a structure stands for its address. A number is not negative. */
export type Field = bigint | number | ArrayBufferView | Struct;

/** Those that are left out are 0. */
export type Fields<Name extends string> = { readonly [Key in Name]?: Field };

export interface StructType<Name extends string = string> {
  size: number;
  /** The word that each field lies in. */
  words: Readonly<Record<Name, number>>;
}

/** Every structure is this long, so that a newer plugin finds zeros in the fields that it has added. */
const WORDS = 32;
const HEADER_WORDS = 2;

/** @param fields In the header's order, as far as the last one that we use. */
export function structType<const Name extends string = never>(size: number, ...fields: Name[]): StructType<Name> {
  const words = Object.fromEntries(fields.map((name, index) => [name, HEADER_WORDS + index]));
  return { size, words: words as Record<Name, number> };
}

export class Struct<Name extends string = never> {
  readonly words = new BigUint64Array(WORDS);
  readonly #halves = new Uint32Array(this.words.buffer);
  #positions: StructType["words"] = {};
  /** Keeps alive what the words point at. */
  fields?: object;

  static of<Name extends string>(type: StructType<Name>, fields: Fields<NoInfer<Name>>): Struct<Name> {
    return new Struct().fill(type, fields);
  }

  /** A copy of one that the plugin has made. */
  static at<Name extends string>(type: StructType<Name>, address: Pointer): Struct<Name> {
    const struct = Struct.of(type, {});
    struct.words.set(readWords(address, type.size / 8));
    return struct;
  }

  /** Makes it a structure of any type, at the same address. */
  fill<Other extends string>(type: StructType<Other>, fields: Fields<NoInfer<Other>>): Struct<Other> {
    const { words } = this;
    // Numbers are written in halves, since making a bigint of each is most of the cost of a call.
    const halves = this.#halves.fill(0);
    this.#positions = type.words;
    this.fields = fields;
    halves[0] = type.size;
    for (const name in fields) {
      const field: Field = fields[name as Other] ?? 0;
      const word = type.words[name as Other];
      if (typeof field !== "number") words[word] = typeof field === "bigint" ? field : addressOf(field);
      else {
        halves[2 * word] = field;
        halves[2 * word + 1] = field / 2 ** 32;
      }
    }
    return this as Struct<string>;
  }

  pointer(name: Name): Pointer {
    return this.words[this.#positions[name] as number] as Pointer;
  }

  number(name: Name): number {
    return Number(BigInt.asIntN(64, this.pointer(name)));
  }

  text(name: Name, lengthName: Name): string {
    const length = this.number(lengthName);
    return length > 0 ? koffi().decode.string(this.pointer(name), length) : "";
  }

  /** Of 8-byte words. */
  list(name: Name, lengthName: Name): bigint[] {
    return readWords(this.pointer(name), this.number(lengthName));
  }
}

export function addressOf(value: ArrayBufferView | Struct): Pointer {
  return koffi().address(value instanceof Struct ? value.words : value);
}

export function readWords(address: Pointer, count: number): bigint[] {
  return [...new BigUint64Array(readMemory(address, 8 * Math.max(0, count)))];
}

/** The two fields that PJRT has for a run of bytes. */
export function sized<const Name extends string>(
  name: Name,
  content: string | Uint8Array,
): Fields<Name | `${Name}_size`> {
  const bytes = typeof content === "string" ? Buffer.from(content) : content;
  return { [name]: bytes, [`${name}_size`]: bytes.length } as Fields<Name | `${Name}_size`>;
}
