import { PbfReader, PbfWriter } from "pbf";
import type { Content } from "./content.js";

// Reads and edits a protobuf message that is too large to hold or to decode at once.

const WINDOW_BYTES = 64 * 1024;
/** A tag and a varint. */
const LONGEST_HEADER = 20;
/** Protobuf's own limit. */
const MOST_DEPTH = 100;
/** Far beyond any real model, and few enough for the JavaScript heap. */
const MOST_FIELDS_KEPT = 5_000_000;
const VARINT = 0;
const LENGTH_DELIMITED = 2;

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
export type Schema = Record<number, [property: string, kind: Kind, repeated?: "list"]>;

/** Throws for a message that is damaged. */
export async function readMessage<T extends Message>(content: Content, schema: Schema): Promise<T> {
  let window = Buffer.alloc(WINDOW_BYTES);
  let reader = new PbfReader(window);
  let [windowStart, windowEnd, kept] = [0, 0, 0];

  const moveWindow = async (start: number, end: number) => {
    if (end - start > window.length) {
      window = Buffer.alloc(end - start);
      reader = new PbfReader(window);
    }
    [windowStart, windowEnd] = [start, Math.min(content.size, start + window.length)];
    await content.copyTo(window.subarray(0, windowEnd - start), start);
  };

  const readInto = async (message: Record<string, unknown>, parent: Span, fields: Schema, depth: number) => {
    if (depth > MOST_DEPTH) throw new Error("it is nested too deeply");
    message.span = parent;
    for (let end = parent.start; end < parent.end; ) {
      const tagAt = end;
      if (Math.min(tagAt + LONGEST_HEADER, parent.end) > windowEnd) await moveWindow(tagAt, tagAt);
      reader.pos = tagAt - windowStart;
      const header = readHeader(reader);
      const start = windowStart + reader.pos;
      end = start + (header?.length ?? 0);
      if (!header?.field || end > parent.end) throw new Error(`it is damaged at byte ${tagAt}`);

      const { field, wireType } = header;
      let value: unknown = header.value;
      const wanted = fields[field];
      if (!wanted || wireType !== (wanted[1] === "number" ? VARINT : LENGTH_DELIMITED)) continue;
      if (++kept > MOST_FIELDS_KEPT) throw new Error("it has too many parts");
      const [property, kind, repeated] = wanted;
      if (kind === "text") {
        if (end > windowEnd) await moveWindow(start, end);
        value = window.toString("utf8", start - windowStart, end - windowStart);
      } else if (kind === "span") {
        value = { field, tagAt, start, end, parent };
      } else if (kind !== "number") {
        // Where a single message comes twice, protobuf merges the two.
        value = (!repeated && message[property]) || {};
        await readInto(value as typeof message, { field, tagAt, start, end, parent }, kind(), depth + 1);
      }
      if (!repeated) message[property] = value;
      else if (message[property]) (message[property] as unknown[]).push(value);
      else message[property] = [value];
    }
    return message;
  };

  return (await readInto({}, { field: 0, tagAt: 0, start: 0, end: content.size }, schema, 0)) as T;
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

/** The encoded fields of a message, but for those with this number. */
export function fieldsExcept(message: Uint8Array, field: number): Uint8Array[] {
  const reader = new PbfReader(message);
  const others: Uint8Array[] = [];
  while (reader.pos < message.length) {
    const tagAt = reader.pos;
    const tag = reader.readVarint();
    reader.skip(tag);
    if (tag >>> 3 !== field) others.push(message.subarray(tagAt, reader.pos));
  }
  return others;
}

function encodeHeader(field: number, length: number): Uint8Array {
  const out = new PbfWriter();
  out.writeTag(field, LENGTH_DELIMITED);
  out.writeVarint(length);
  return out.finish();
}

/** A copy in which each of these entries of a list has given way to several. None may lie within another. */
export async function replaceEntries(content: Content, replacements: Map<Span, Uint8Array[]>): Promise<Uint8Array> {
  const edits: { from: number; to: number; bytes: Uint8Array }[] = [];
  const growth = new Map<Span, number>();
  let size = content.size;
  const edit = ({ tagAt, parent }: Span, to: number, bytes: Uint8Array) => {
    edits.push({ from: tagAt, to, bytes });
    const added = bytes.length - (to - tagAt);
    for (let outer = parent; outer?.parent; outer = outer.parent) growth.set(outer, (growth.get(outer) ?? 0) + added);
    size += added;
  };
  for (const [span, entries] of replacements) {
    edit(span, span.end, Buffer.concat(entries.flatMap((entry) => [encodeHeader(span.field, entry.length), entry])));
  }
  // From the inside out, since a longer length may itself take another byte.
  for (const span of [...growth.keys()].sort((a, b) => b.start - a.start)) {
    edit(span, span.start, encodeHeader(span.field, span.end - span.start + (growth.get(span) as number)));
  }

  const copy = new Uint8Array(size);
  let [read, written] = [0, 0];
  for (const { from, to, bytes } of edits.sort((a, b) => a.from - b.from)) {
    await content.copyTo(copy.subarray(written, written + from - read), read);
    written += from - read;
    copy.set(bytes, written);
    written += bytes.length;
    read = to;
  }
  await content.copyTo(copy.subarray(written), read);
  return copy;
}
