import { PbfReader } from "pbf";
import type { Content } from "./content.js";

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

type Kind = "number" | "text" | "span" | (() => Schema);
/** The fields to keep, by number. The rest are skipped unread. */
export type Schema = Record<number, { as: string; kind: Kind; isList: boolean }>;

export const one = (as: string, kind: Kind) => ({ as, kind, isList: false });
export const many = (as: string, kind: Kind) => ({ as, kind, isList: true });

/** Throws for a message that is damaged. */
export async function readMessage<T>(content: Content, schema: Schema): Promise<T> {
  const parser = new Parser(content.size, schema);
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

/** It stops where its window ends, and resumes with the next. A promise for each message would be slow. */
class Parser {
  readonly result: Fields = {};
  /** The messages that have begun and not yet ended. */
  readonly #open: { message: Fields; span: Span; schema: Schema }[];
  #position = 0;
  #needed = 0;
  #kept = 0;

  constructor(size: number, schema: Schema) {
    this.#open = [{ message: this.result, span: { field: 0, tagAt: 0, start: 0, end: size }, schema }];
  }

  /** The least that the next window must hold, unless the content ends first. */
  wanted(): { position: number; length: number } | undefined {
    return this.#open.length > 0 ? { position: this.#position, length: this.#needed } : undefined;
  }

  take(window: Buffer): void {
    const reader = new PbfReader(window);
    const offset = this.#position;
    this.#needed = 0;
    for (let current = this.#open.at(-1); current; current = this.#open.at(-1)) {
      const { message, span: parent, schema } = current;
      const tagAt = this.#position;
      if (tagAt === parent.end) {
        this.#open.pop();
        continue;
      }
      if (Math.min(tagAt + LONGEST_HEADER, parent.end) > offset + window.length) return;
      reader.pos = tagAt - offset;
      const header = readHeader(reader);
      const start = offset + reader.pos;
      const end = start + (header?.length ?? 0);
      if (!header?.field || end > parent.end) throw new Error(`it is damaged at byte ${tagAt}`);

      const entry = schema[header.field];
      this.#position = end;
      if (!entry || header.wireType !== (entry.kind === "number" ? VARINT : LENGTH_DELIMITED)) continue;
      const { as, kind, isList } = entry;
      let value: unknown = header.value;
      if (kind === "text") {
        if (end > offset + window.length) {
          [this.#position, this.#needed] = [tagAt, end - tagAt + LONGEST_HEADER];
          return;
        }
        value = window.toString("utf8", start - offset, end - offset);
      } else if (kind !== "number") {
        const span = { field: header.field, tagAt, start, end, parent };
        // Where a single message comes twice, protobuf merges the two.
        value = kind === "span" ? span : this.#enter((isList ? {} : (message[as] ?? {})) as Fields, span, kind());
      }
      if (++this.#kept > MOST_FIELDS_KEPT) throw new Error("it has too many parts");
      if (!isList) message[as] = value;
      else if (message[as]) (message[as] as unknown[]).push(value);
      else message[as] = [value];
    }
  }

  #enter(message: Fields, span: Span, schema: Schema): Fields {
    if (this.#open.push({ message, span, schema }) > MOST_DEPTH + 1) throw new Error("it is nested too deeply");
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
    else if (header.wireType === VARINT) header.value = reader.readVarint(true);
    else reader.skip(tag);
    return header;
  } catch {
    return undefined;
  }
}
