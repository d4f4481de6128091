import { koffi, libc } from "../../../host/native.js";
import { discardPages } from "../../../host/pages.js";
import { arrayTypeOf, byteLengthOf, type TypedArray } from "../../array/dtype.js";
import { allocateOnHost, newArray } from "../../array/memory.js";
import type { Spec } from "../../array/shape.js";
import { MEMCPY } from "../host-memory.js";
import type { Ort, Pointer } from "./api.js";
import type { Arena } from "./arena.js";
import { Spares } from "./spares.js";
import { wrapMemory } from "./values.js";

const CACHE_LINE = 64;
const IDLE_MILLISECONDS = 2000;

/** The CPU's `DeviceBuffer`: host memory, and the OrtValue that lies over it. */
export interface OrtBuffer {
  readonly spec: Spec;
  readonly byteLength: number;
  /** `address` and `value` change if the buffer is moved. See `moveOut`. */
  readonly address: Pointer;
  readonly value: Pointer;
  /**
   * The memory, if we have allocated it. It is an ArrayBuffer so that V8 counts it and frees it with its thread. Absent
   * for a window on another buffer, and for an output that the runtime has allocated.
   */
  readonly memory?: ArrayBuffer;
  uses: number;
  /** How many runs are reading it. */
  runs: number;
  /** The windows on it, if the runtime has allocated it. */
  windows?: Set<OrtBuffer>;
  /** The set that lists it, and that it leaves when it is destroyed. */
  group?: Set<OrtBuffer>;
  /** A copy of its elements in the order that a kernel wants. See prepared.ts. */
  prepared?: OrtBuffer;
  releaseValue(): void;
}

/** Whether it has one use, and is no window on another's memory. */
export function isUnshared({ uses, memory, windows }: OrtBuffer): boolean {
  return uses === 1 && (memory ?? windows) !== undefined;
}

export function elementsOf({ spec, address, byteLength }: OrtBuffer): TypedArray {
  const data = newArray(spec);
  libc(MEMCPY)(data, address, byteLength);
  return data;
}

export function retained(buffer: OrtBuffer): OrtBuffer {
  buffer.uses++;
  return buffer;
}

/**
 * Hands out buffers and keeps some freed ones, since fresh pages and a new OrtValue cost more than most operators. When
 * the work stops, it gives those back, and the arena's memory too.
 */
export class BufferPool {
  readonly #ort: Ort;
  readonly #arena: Arena;
  readonly #spares = new Spares<OrtBuffer>((buffer) => this.#destroy(buffer));
  /** The size of the buffers that we have allocated, both in use and spare. */
  #ownBytes = 0;
  #isBusy = false;
  #idleCheck?: NodeJS.Timeout;

  constructor(ort: Ort, arena: Arena) {
    this.#ort = ort;
    this.#arena = arena;
  }

  /** A buffer with arbitrary contents. */
  take(spec: Spec): OrtBuffer {
    this.noteWork();
    const buffer = this.#spares.take(spec);
    if (!buffer) return this.#allocate(spec);
    buffer.uses = 1;
    return buffer;
  }

  upload(spec: Spec, data: TypedArray): OrtBuffer {
    const buffer = this.take(spec);
    libc(MEMCPY)(buffer.address, data, buffer.byteLength);
    return buffer;
  }

  /** If `attempt` fails, it is made again once the spare memory has been given back. */
  withRoom<T>(attempt: () => T): T {
    try {
      return attempt();
    } catch {
      this.rest();
      return attempt();
    }
  }

  window({ address, windows }: OrtBuffer, offset: number, spec: Spec): OrtBuffer {
    const skipped = offset * arrayTypeOf(spec.dtype).BYTES_PER_ELEMENT;
    return joining(windows, this.#wrap(spec, address + BigInt(skipped)));
  }

  /** Takes over an output that the runtime has allocated. Such an output keeps all its session's working memory alive. */
  adopt(value: Pointer, spec: Spec, group: Set<OrtBuffer>): OrtBuffer {
    const buffer = this.#bufferOf(value, spec, this.#ort.get(this.#ort.api.GetTensorMutableData, value));
    buffer.windows = new Set();
    return joining(group, buffer);
  }

  /** Moves an adopted buffer into memory of ours, unless a run is reading it. */
  moveOut(buffer: OrtBuffer): void {
    const windows = [...(buffer.windows ?? [])];
    if ([buffer, ...windows].some(({ runs }) => runs > 0)) return;
    const [old, fresh] = [buffer.address, this.take(buffer.spec)];
    libc(MEMCPY)(fresh.address, old, buffer.byteLength);
    for (const each of [...windows, buffer]) {
      const moved = each === buffer ? fresh : this.#wrap(each.spec, fresh.address + (each.address - old));
      each.group?.delete(each);
      each.releaseValue();
      Object.assign(each, moved, {
        uses: each.uses,
        prepared: each.prepared,
        group: undefined,
        windows: undefined,
      });
    }
  }

  copyOf(buffer: OrtBuffer): OrtBuffer {
    const copy = this.take(buffer.spec);
    libc(MEMCPY)(copy.address, buffer.address, buffer.byteLength);
    return copy;
  }

  /** Frees `buffer`, and gives one that nothing else holds. */
  replaceByCopy(buffer: OrtBuffer): OrtBuffer {
    const copy = this.copyOf(buffer);
    this.free(buffer);
    return copy;
  }

  /** Call it before the buffer's elements change. */
  forgetPrepared(buffer: OrtBuffer): void {
    if (buffer.prepared) this.free(buffer.prepared);
    buffer.prepared = undefined;
  }

  free(buffer: OrtBuffer): void {
    if (--buffer.uses > 0) return;
    this.noteWork();
    this.forgetPrepared(buffer);
    if (buffer.memory) this.#spares.keep(buffer, this.#ownBytes);
    else this.#destroy(buffer);
  }

  /** Gives back all that is only kept for speed. */
  rest(): void {
    clearInterval(this.#idleCheck);
    this.#idleCheck = undefined;
    this.#spares.dropAll();
    this.#arena.shrink();
  }

  /** The pool calls `rest` once no work has been noted for a while. */
  noteWork(): void {
    this.#isBusy = true;
    this.#idleCheck ??= setInterval(() => this.#restIfIdle(), IDLE_MILLISECONDS).unref();
  }

  #restIfIdle(): void {
    if (!this.#isBusy) this.rest();
    this.#isBusy = false;
  }

  #allocate(spec: Spec): OrtBuffer {
    this.#spares.giveWayTo(byteLengthOf(spec.dtype, spec.size));
    const memory = this.withRoom(() => allocateOnHost(spec, (byteLength) => new ArrayBuffer(byteLength + CACHE_LINE)));
    this.#ownBytes += memory.byteLength - CACHE_LINE;
    const start = koffi().address(memory);
    const padding = CACHE_LINE - Number(start % BigInt(CACHE_LINE));
    return this.#wrap(spec, start + BigInt(padding), memory);
  }

  #wrap(spec: Spec, address: Pointer, memory?: ArrayBuffer): OrtBuffer {
    return this.#bufferOf(wrapMemory(this.#ort, address, spec), spec, address, memory);
  }

  #bufferOf(value: Pointer, spec: Spec, address: Pointer, memory?: ArrayBuffer): OrtBuffer {
    const byteLength = byteLengthOf(spec.dtype, spec.size);
    return {
      spec,
      byteLength,
      address,
      value,
      memory,
      uses: 1,
      runs: 0,
      releaseValue: this.#ort.owe("ReleaseValue", value),
    };
  }

  #destroy(buffer: OrtBuffer): void {
    buffer.group?.delete(buffer);
    buffer.releaseValue();
    if (!buffer.memory) return;
    this.#ownBytes -= buffer.byteLength;
    // The ArrayBuffer itself goes only at the next collection.
    discardPages(buffer.address, buffer.byteLength);
  }
}

function joining(group: Set<OrtBuffer> | undefined, buffer: OrtBuffer): OrtBuffer {
  group?.add(buffer);
  buffer.group = group;
  return buffer;
}
