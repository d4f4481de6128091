import { PbfReader } from "pbf";
import type { Schema } from "../../common/protobuf.js";
import type { Content } from "../files/content.js";

// Reads a protobuf message that is too large to hold or to decode at once.

const WINDOW_BYTES = 64 * 1024;
/** A tag and a varint. */
const LONGEST_HEADER = 20;
/** Protobuf's own limit. */
const MOST_DEPTH = 100;
/** Far beyond any real model, and few enough for the JavaScript heap. */
const MOST_FIELDS_KEPT = 5_000_000;
const VARINT = 0;
export const LENGTH_DELIMITED = 2;
const FIXED_32 = 5;

const NUMBERS = {
  integer: { wireType: VARINT, read: (reader: PbfReader) => reader.readVarint(true) },
  float: { wireType: FIXED_32, read: (reader: PbfReader) => reader.readFloat() },
};

/** Where a length-delimited field lies. */
export interface Span {
  field: number;
  tagAt: number;
  /** Of its value. */
  start: number;
  end: number;
  /** Only the whole message has none. */
  parent?: Span;
}

export interface Message {
  span: Span;
}

/** What to do with each field of a message, by number. The rest are skipped unread. */
type Reading = Map<number, { name: string; isList: boolean; kind: Kind }>;
type Kind = keyof typeof NUMBERS | "string" | "bytes" | Reading;

function readingOf(schema: Schema<unknown>, type: string, known = new Map<string, Reading>()): Reading {
  const reading: Reading = new Map();
  known.set(type, reading);
  for (const { tag, name, type: inner, repeated } of schema.definitionOf(type)?.fields ?? []) {
    const message = known.get(inner) ?? (schema.definitionOf(inner) && readingOf(schema, inner, known));
    const kind = message ?? (inner === "string" || inner === "bytes" || inner === "float" ? inner : "integer");
    reading.set(tag, { name, isList: repeated, kind });
  }
  return reading;
}

/** Gives each message its span, and a span in place of any bytes. Absent fields stay absent. Throws if it is damaged. */
export async function readMessage<T>(content: Content, schema: Schema<unknown>, type: string): Promise<T> {
  const parser = new Parser(content.size, readingOf(schema, type));
  let window = Buffer.alloc(0);
  for (let wanted = parser.wanted(); wanted; wanted = parser.wanted()) {
    const length = Math.min(Math.max(WINDOW_BYTES, wanted.length), content.size - wanted.position);
    window = length <= window.length ? window.subarray(0, length) : Buffer.alloc(length);
    await content.copyTo(window, wanted.position);
    parser.take(window);
  }
  return parser.result as T;
}

type Fields = Record<string, unknown>;

/** A message that has begun and not yet ended. */
interface OpenMessage {
  message: Fields;
  span: Span;
  reading: Reading;
}

/** Some of the content's bytes, from `offset` on. */
interface Window {
  bytes: Buffer;
  reader: PbfReader;
  offset: number;
}

/** Parses one window at a time, and resumes with the next. It is synchronous, since a promise for each message is slow. */
class Parser {
  readonly result: Fields = {};
  readonly #open: OpenMessage[];
  #position = 0;
  #needed = 0;
  #kept = 0;

  constructor(size: number, reading: Reading) {
    this.#open = [{ message: this.result, span: { field: 0, tagAt: 0, start: 0, end: size }, reading }];
  }

  /** The least that the next window must hold, unless the content ends first. */
  wanted(): { position: number; length: number } | undefined {
    return this.#open.length > 0 ? { position: this.#position, length: this.#needed } : undefined;
  }

  take(bytes: Buffer): void {
    const window = { reader: new PbfReader(bytes), bytes, offset: this.#position };
    this.#needed = 0;
    for (let current = this.#open.at(-1); current; current = this.#open.at(-1)) {
      if (this.#position === current.span.end) this.#open.pop();
      else if (!this.#takeField(current, window)) return;
    }
  }

  /** False if the window ends too soon for the next field, which is then left for the next window. */
  #takeField({ message, span: parent, reading }: OpenMessage, { reader, bytes, offset }: Window): boolean {
    const [tagAt, windowEnd] = [this.#position, offset + bytes.length];
    if (Math.min(tagAt + LONGEST_HEADER, parent.end) > windowEnd) return false;
    reader.pos = tagAt - offset;
    const header = readHeader(reader);
    const start = offset + reader.pos;
    const end = start + (header?.length ?? 0);
    if (!header?.field || end > parent.end) throw new Error(`it is damaged at byte ${tagAt}`);
    this.#position = end;

    const entry = reading.get(header.field);
    if (!entry) return true;
    const { name, kind, isList } = entry;
    const number = kind === "integer" || kind === "float" ? NUMBERS[kind] : undefined;
    if (header.wireType === number?.wireType) this.#keep(message, entry, header.value);
    if (header.wireType !== LENGTH_DELIMITED || (number && !isList)) return true;

    const mustBeInWindow = number !== undefined || kind === "string";
    if (mustBeInWindow && end > windowEnd) {
      [this.#position, this.#needed] = [tagAt, end - tagAt + LONGEST_HEADER];
      return false;
    }
    const span = { field: header.field, tagAt, start, end, parent };
    if (number) while (reader.pos < end - offset) this.#keep(message, entry, number.read(reader));
    else if (kind === "string") this.#keep(message, entry, bytes.toString("utf8", start - offset, end - offset));
    else if (kind === "bytes") this.#keep(message, entry, span);
    else {
      // Where a single message comes twice, protobuf merges the two.
      const inner = (isList ? {} : (message[name] ?? {})) as Fields;
      this.#keep(message, entry, this.#enter(inner, span, kind as Reading));
    }
    return true;
  }

  #keep(message: Fields, { name, isList }: { name: string; isList: boolean }, value: unknown): void {
    if (++this.#kept > MOST_FIELDS_KEPT) throw new Error("it has too many parts");
    if (!isList) message[name] = value;
    else if (message[name]) (message[name] as unknown[]).push(value);
    else message[name] = [value];
  }

  #enter(message: Fields, span: Span, reading: Reading): Fields {
    if (this.#open.push({ message, span, reading }) > MOST_DEPTH + 1) throw new Error("it is nested too deeply");
    message.span = span;
    this.#position = span.start;
    return message;
  }
}

/** Reads up to the value of a length-delimited field, and past that of any other. Undefined if it makes no sense. */
function readHeader(reader: PbfReader) {
  try {
    const tag = reader.readVarint();
    const header = { field: tag >>> 3, wireType: tag & 7, length: 0, value: 0 };
    if (header.wireType === LENGTH_DELIMITED) header.length = reader.readVarint();
    else if (header.wireType === VARINT) header.value = NUMBERS.integer.read(reader);
    else if (header.wireType === FIXED_32) header.value = NUMBERS.float.read(reader);
    else reader.skip(tag);
    return header;
  } catch {
    return undefined;
  }
}

/** With all 64 bits of each, where pbf would round. */
export function* exactVarints(bytes: Uint8Array): Generator<bigint> {
  let [value, shift] = [0n, 0n];
  for (const byte of bytes) {
    value |= BigInt(byte & 0x7f) << shift;
    shift += 7n;
    if (byte >= 0x80 && shift < 70n) continue;
    yield BigInt.asIntN(64, value);
    [value, shift] = [0n, 0n];
  }
}
