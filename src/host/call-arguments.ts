import { isDeepStrictEqual } from "node:util";
import { type Call, type Contents, contentsOf } from "./answers.js";

const POINTER_BYTES = 8;

const buffersByAddress = new Map<bigint, WeakRef<Uint8Array>>();

/** Lets a later call's arguments be followed to a buffer that they point to. */
export function noteAddress(address: bigint, bytes: Uint8Array): void {
  for (const [known, buffer] of buffersByAddress) if (!buffer.deref()) buffersByAddress.delete(known);
  buffersByAddress.set(address, new WeakRef(bytes));
}

interface Pointer {
  offset: number;
  address: bigint;
  target: Uint8Array;
}

/** The arguments of one native call, in a form that is the same in every process: it has no addresses. */
export class CallArguments {
  readonly given: Call["given"] = [];
  /** By position in `given`. */
  readonly #buffers = new Map<number, { bytes: Buffer; pointers: Pointer[] }>();

  /** Throws for an argument that is neither a plain value nor a buffer. */
  constructor(args: readonly unknown[]) {
    const pending = args.map((arg) => (typeof arg === "bigint" && buffersByAddress.get(arg)?.deref()) || arg);
    for (const [position, arg] of pending.entries()) {
      if (!ArrayBuffer.isView(arg)) {
        if (typeof arg === "object" && arg !== null) throw new Error("it takes an object, and not a typed array");
        this.given.push(String(arg ?? null));
        continue;
      }
      const bytes = Buffer.from(arg.buffer, arg.byteOffset, arg.byteLength);
      const pointers = pointersIn(bytes);
      for (const { target } of pointers) if (!pending.includes(target)) pending.push(target);
      this.#buffers.set(position, { bytes, pointers });
      this.given.push({ bytes: bytes.length, contents: contentsWithout(pointers, bytes) });
    }
  }

  /** The buffers that have changed since, as they are now. */
  changes(): Call["wrote"] {
    const changed = [...this.#buffers].flatMap(([position, { bytes, pointers }]) => {
      const contents = contentsWithout(pointers, bytes);
      const isSame = isDeepStrictEqual(this.given[position], { bytes: bytes.length, contents });
      return isSame ? [] : [[position, contents]];
    });
    return changed.length > 0 ? Object.fromEntries(changed) : undefined;
  }

  /** Replaces all but the pointers in the buffer at this position. */
  write(position: number, contents: Contents): void {
    const buffer = this.#buffers.get(position);
    const stretches = Object.entries(contents).map(([offset, text]) => ({ offset: Number(offset), text }));
    if (!buffer || stretches.some(({ offset, text }) => offset + text.length > buffer.bytes.length)) {
      throw new Error("the recorded answer does not fit the call's buffers");
    }
    buffer.bytes.fill(0);
    for (const { offset, text } of stretches) buffer.bytes.write(text, offset, "latin1");
    for (const { offset, address } of buffer.pointers) buffer.bytes.writeBigUInt64LE(address, offset);
  }
}

function pointersIn(bytes: Buffer): Pointer[] {
  const word = Buffer.alloc(POINTER_BYTES);
  const pointers: Pointer[] = [];
  for (const [address, reference] of buffersByAddress) {
    const target = reference.deref();
    word.writeBigUInt64LE(address);
    for (let offset = bytes.indexOf(word); target && offset >= 0; offset = bytes.indexOf(word, offset + 1)) {
      pointers.push({ offset, address, target });
    }
  }
  return pointers.sort((a, b) => a.offset - b.offset);
}

function contentsWithout(pointers: readonly Pointer[], bytes: Buffer): Contents {
  const copy = Buffer.from(bytes);
  for (const { offset } of pointers) copy.fill(0, offset, offset + POINTER_BYTES);
  return contentsOf(copy);
}
