import { PbfReader, PbfWriter } from "pbf";
import type { Content } from "../../../files/content.js";
import { LENGTH_DELIMITED, type Span } from "../../../onnx/protobuf.js";

// Edits a protobuf message without decoding it.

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
