import { range } from "../../../../common/collections.js";
import { orUndefined } from "../../../../common/errors.js";

// Finds a module's attributes without parsing its operations. See "MLIR Bytecode Format" in LLVM's documentation.

const BYTECODE_START = "ML\xefR";
const SECTIONS = { strings: 0, dialects: 1, attributes: 2, attributeSizes: 3 };
const IS_ALIGNED = 0x80;
/** What the builtin dialect starts each kind of attribute with. */
const CODES = { dictionary: 1, string: 2, integer: 8 };

export function isBytecode(bytes: Buffer): boolean {
  return bytes.toString("latin1", 0, BYTECODE_START.length) === BYTECODE_START;
}

/** An attribute such as `mhlo.num_partitions`, from text or bytecode. Undefined if it is missing or cannot be read. */
export function moduleInteger(bytes: Buffer, name: string): number | undefined {
  return isBytecode(bytes) ? orUndefined(() => integerInBytecode(bytes, name)) : integerInText(bytes, name);
}

function integerInText(bytes: Buffer, name: string): number | undefined {
  for (let at = bytes.indexOf(name); at >= 0; at = bytes.indexOf(name, at + 1)) {
    const isComment = /^\s*\/\//.test(bytes.toString("latin1", bytes.lastIndexOf("\n", at) + 1, at));
    const value = bytes.toString("latin1", at + name.length, at + name.length + 32).match(/^"?\s*=\s*(\d+)/);
    if (value && !isComment) return Number(value[1]);
  }
  return undefined;
}

function integerInBytecode(bytes: Buffer, name: string): number | undefined {
  const sections = readSections(bytes);
  const open = (id: number) => new Reader(sections.get(id) as Buffer);
  const strings = readStrings(open(SECTIONS.strings));
  const attributes = readBuiltinAttributes(open, strings);
  const bodyOf = (index: number, code: number) => {
    const reader = attributes.has(index) ? new Reader(attributes.get(index) as Buffer) : undefined;
    return reader?.number() === code ? reader : undefined;
  };
  for (const index of attributes.keys()) {
    const dictionary = bodyOf(index, CODES.dictionary);
    for (let left = dictionary?.number() ?? 0; dictionary && left > 0; left--) {
      const [key, value] = [bodyOf(dictionary.number(), CODES.string), bodyOf(dictionary.number(), CODES.integer)];
      if (!key || !value || strings[key.number()] !== name) continue;
      const [_type, withSignBit] = [value.number(), value.number()];
      return Math.floor(withSignBit / 2);
    }
  }
  return undefined;
}

function readSections(bytes: Buffer): Map<number, Buffer> {
  const reader = new Reader(bytes);
  reader.take(BYTECODE_START.length);
  // The format's version, and the name of its writer.
  reader.number();
  reader.take(reader.rest.indexOf(0) + 1);
  const sections = new Map<number, Buffer>();
  while (reader.rest.length > 0) {
    const [id, length] = [reader.take(1)[0] as number, reader.number()];
    const alignment = id & IS_ALIGNED ? reader.number() : 1;
    reader.take((alignment - (reader.position % alignment)) % alignment);
    sections.set(id & ~IS_ALIGNED, reader.take(length));
  }
  return sections;
}

/** Their lengths come first, from the last to the first, and count a final zero. */
function readStrings(reader: Reader): string[] {
  const lengths = reader.list(() => reader.number()).reverse();
  return lengths.map((length) => reader.take(length).toString("latin1", 0, length - 1));
}

/** The bytes of each, by its index among all the attributes. */
function readBuiltinAttributes(open: (section: number) => Reader, strings: string[]): Map<number, Buffer> {
  const [dialects, sizes, data] = [open(SECTIONS.dialects), open(SECTIONS.attributeSizes), open(SECTIONS.attributes)];
  const dialectNames = dialects.list(() => {
    const [index, hasVersion] = dialects.flagged();
    if (hasVersion) dialects.take(1);
    if (hasVersion) dialects.take(dialects.number());
    return strings[index];
  });
  const [count, _typeCount] = [sizes.number(), sizes.number()];
  const builtin = new Map<number, Buffer>();
  for (let index = 0; index < count; ) {
    const dialect = dialectNames[sizes.number()];
    for (const [size, isBinary] of sizes.list(() => sizes.flagged())) {
      const bytes = data.take(size);
      if (dialect === "builtin" && isBinary) builtin.set(index, bytes);
      index++;
    }
  }
  return builtin;
}

/** It throws at the end of its bytes. */
class Reader {
  position = 0;
  readonly #bytes: Buffer;

  constructor(bytes: Buffer) {
    this.#bytes = bytes;
  }

  get rest(): Buffer {
    return this.#bytes.subarray(this.position);
  }

  take(length: number): Buffer {
    if (!(length <= this.rest.length)) throw new RangeError("the bytecode is cut short");
    this.position += length;
    return this.#bytes.subarray(this.position - length, this.position);
  }

  /** The zeros at the low end of the first byte count the bytes that follow. */
  number(): number {
    const first = this.rest[0] ?? 0;
    const length = first === 0 ? 9 : 32 - Math.clz32(first & -first);
    const bits = this.take(length).reduceRight((high, byte) => (high << 8n) | BigInt(byte), 0n);
    return Number(bits >> BigInt(Math.min(8, length)));
  }

  flagged(): [value: number, flag: boolean] {
    const both = this.number();
    return [Math.floor(both / 2), both % 2 === 1];
  }

  /** A count, and then that many items of at least a byte. */
  list<T>(readItem: () => T): T[] {
    const count = this.number();
    if (count > this.rest.length) throw new RangeError("the bytecode is cut short");
    return range(count).map(readItem);
  }
}
