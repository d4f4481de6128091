import { koffi, libc } from "../../../host/native.js";
import { discardPages } from "../../../host/pages.js";
import { arrayTypeOf, byteLengthOf } from "../../array/dtype.js";
import { allocateOnHost } from "../../array/memory.js";
import type { Spec } from "../../array/shape.js";
import type { Ort, Pointer } from "./api.js";
import type { Arena } from "./arena.js";
import { Spares } from "./spares.js";
import { MEMCPY, wrapMemory } from "./values.js";

const CACHE_LINE = 64;
const IDLE_MILLISECONDS = 2000;

/** A tensor's memory. */
export interface Block {
  readonly spec: Spec;
  readonly byteLength: number;
  /** These two change if it is moved. */
  readonly address: Pointer;
  readonly value: Pointer;
  /**
   * Ours lies in an ArrayBuffer that no caller can reach, so that V8 counts it, and it ends with its thread. Any other
   * block has none: it is a window on another's memory, or an output that the runtime has allocated.
   */
  readonly buffer?: ArrayBuffer;
  holders: number;
  /** How many runs are reading it. */
  runs: number;
  /** The windows on it, if the runtime has allocated it. */
  windows?: Set<Block>;
  /** The set that it is in for as long as it lasts. */
  group?: Set<Block>;
  /** Its elements in the order that a kernel wants. */
  prepared?: Block;
  releaseValue(): void;
}

/** Whether it has one holder, and is no window on another's memory. */
export function isUnshared({ holders, buffer, windows }: Block): boolean {
  return holders === 1 && (buffer ?? windows) !== undefined;
}

export function retained(block: Block): Block {
  block.holders++;
  return block;
}

/**
 * Hands out blocks and keeps some freed ones, since fresh pages and a new OrtValue cost more than most operators. When
 * the work stops, it gives those back, and the arena's memory too.
 */
export class Blocks {
  readonly #ort: Ort;
  readonly #arena: Arena;
  readonly #spares = new Spares<Block>((block) => this.#destroy(block));
  /** In use and spare. */
  #ownBytes = 0;
  #isBusy = false;
  #idleCheck?: NodeJS.Timeout;

  constructor(ort: Ort, arena: Arena) {
    this.#ort = ort;
    this.#arena = arena;
  }

  /** Its contents are arbitrary. */
  take(spec: Spec): Block {
    this.noteWork();
    const block = this.#spares.take(spec);
    if (!block) return this.#allocate(spec);
    block.holders = 1;
    return block;
  }

  /** Memory that is only kept for speed must never be why something does not fit. */
  withRoom<T>(attempt: () => T): T {
    try {
      return attempt();
    } catch {
      this.rest();
      return attempt();
    }
  }

  window({ address, windows }: Block, offset: number, spec: Spec): Block {
    const skipped = offset * arrayTypeOf(spec.dtype).BYTES_PER_ELEMENT;
    return joining(windows, this.#wrap(spec, address + BigInt(skipped)));
  }

  /** Takes over an OrtValue that owns its memory. It keeps all the working memory of its session alive, too. */
  adopt(value: Pointer, spec: Spec, group: Set<Block>): Block {
    const block = this.#blockOf(value, spec, this.#ort.get(this.#ort.api.GetTensorMutableData, value));
    block.windows = new Set();
    return joining(group, block);
  }

  /** Moves an adopted block into memory of ours, unless a run is reading it. */
  moveOut(block: Block): void {
    const windows = [...(block.windows ?? [])];
    if ([block, ...windows].some(({ runs }) => runs > 0)) return;
    const [old, fresh] = [block.address, this.take(block.spec)];
    libc(MEMCPY)(fresh.address, old, block.byteLength);
    for (const each of [...windows, block]) {
      const moved = each === block ? fresh : this.#wrap(each.spec, fresh.address + (each.address - old));
      each.group?.delete(each);
      each.releaseValue();
      Object.assign(each, moved, {
        holders: each.holders,
        prepared: each.prepared,
        group: undefined,
        windows: undefined,
      });
    }
  }

  copyOf(block: Block): Block {
    const copy = this.take(block.spec);
    libc(MEMCPY)(copy.address, block.address, block.byteLength);
    return copy;
  }

  /** Frees `block`, and gives one that nothing else holds. */
  replaceByCopy(block: Block): Block {
    const copy = this.copyOf(block);
    this.free(block);
    return copy;
  }

  /** Before its elements change. */
  forgetPrepared(block: Block): void {
    if (block.prepared) this.free(block.prepared);
    block.prepared = undefined;
  }

  free(block: Block): void {
    if (--block.holders > 0) return;
    this.noteWork();
    this.forgetPrepared(block);
    if (block.buffer) this.#spares.keep(block, this.#ownBytes);
    else this.#destroy(block);
  }

  /** Gives back all that is only kept for speed. */
  rest(): void {
    clearInterval(this.#idleCheck);
    this.#idleCheck = undefined;
    this.#spares.dropAll();
    this.#arena.shrink();
  }

  /** Once no more is noted for a while, it rests. */
  noteWork(): void {
    this.#isBusy = true;
    this.#idleCheck ??= setInterval(() => this.#restIfIdle(), IDLE_MILLISECONDS).unref();
  }

  #restIfIdle(): void {
    if (!this.#isBusy) this.rest();
    this.#isBusy = false;
  }

  #allocate(spec: Spec): Block {
    this.#spares.giveWayTo(byteLengthOf(spec.dtype, spec.size));
    const buffer = this.withRoom(() => allocateOnHost(spec, (byteLength) => new ArrayBuffer(byteLength + CACHE_LINE)));
    this.#ownBytes += buffer.byteLength - CACHE_LINE;
    const start = koffi().address(buffer);
    const padding = CACHE_LINE - Number(start % BigInt(CACHE_LINE));
    return this.#wrap(spec, start + BigInt(padding), buffer);
  }

  #wrap(spec: Spec, address: Pointer, buffer?: ArrayBuffer): Block {
    return this.#blockOf(wrapMemory(this.#ort, address, spec), spec, address, buffer);
  }

  #blockOf(value: Pointer, spec: Spec, address: Pointer, buffer?: ArrayBuffer): Block {
    const byteLength = byteLengthOf(spec.dtype, spec.size);
    return {
      spec,
      byteLength,
      address,
      value,
      buffer,
      holders: 1,
      runs: 0,
      releaseValue: this.#ort.owe("ReleaseValue", value),
    };
  }

  #destroy(block: Block): void {
    block.group?.delete(block);
    block.releaseValue();
    if (!block.buffer) return;
    this.#ownBytes -= block.byteLength;
    // The ArrayBuffer itself goes only at the next collection.
    discardPages(block.address, block.byteLength);
  }
}

function joining(group: Set<Block> | undefined, block: Block): Block {
  group?.add(block);
  block.group = group;
  return block;
}
