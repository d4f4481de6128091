import { ChipmuxError } from "../../../../common/errors.js";
import { type CardContext, STREAM } from "./context.js";

const SMALLEST_BLOCK = 256;
const COARSEST_STEP = 2 ** 21;

export interface Block {
  pointer: bigint;
  capacity: number;
  /** How much of it is in use. */
  byteLength: number;
}

/**
 * A card's memory. An allocation waits for everything before it, so freed blocks are kept. The stream's order makes
 * reuse safe.
 */
export class Pool {
  allocatedBytes = 0;
  reservedBytes = 0;
  readonly #context: CardContext;
  readonly #mostSpareBytes: number;
  /** By capacity. */
  readonly #spare = new Map<number, Block[]>();
  #spareBytes = 0;

  constructor(context: CardContext, totalBytes: number) {
    this.#context = context;
    this.#mostSpareBytes = totalBytes / 4;
  }

  take(byteLength: number): Block {
    const capacity = capacityFor(byteLength);
    const spare = this.#spare.get(capacity)?.pop();
    if (spare) this.#spareBytes -= capacity;
    const block = spare ?? this.#allocate(capacity) ?? this.#allocateAfterEmptying(capacity);
    block.byteLength = byteLength;
    this.allocatedBytes += byteLength;
    return block;
  }

  give(block: Block): void {
    this.allocatedBytes -= block.byteLength;
    const alike = this.#spare.get(block.capacity);
    if (alike) alike.push(block);
    else this.#spare.set(block.capacity, [block]);
    this.#spareBytes += block.capacity;
    if (this.#spareBytes > this.#mostSpareBytes) this.#empty();
  }

  /** VEDA reports success for an allocation that fails, and aborts at its first use. Only the address tells. */
  #allocate(capacity: number): Block | undefined {
    const context = this.#context;
    const [pointer, address] = [new BigUint64Array(1), new BigUint64Array(1)];
    context.check(context.veda.vedaMemAllocAsync(pointer, capacity, STREAM));
    context.check(context.veda.vedaMemPtr(address, pointer[0]));
    const block = { pointer: pointer[0] as bigint, capacity, byteLength: 0 };
    this.reservedBytes += capacity;
    if (address[0] !== 0n) return block;
    this.#free(block);
    return undefined;
  }

  #allocateAfterEmptying(capacity: number): Block {
    this.#empty();
    const block = this.#allocate(capacity);
    if (block) return block;
    const message = `${this.#context.id} has no room for ${capacity} more bytes, with ${this.allocatedBytes} in tensors`;
    throw new ChipmuxError("OUT_OF_MEMORY", message, "Dispose of what is no longer needed, or work in smaller parts.");
  }

  #empty(): void {
    for (const blocks of this.#spare.values()) for (const block of blocks) this.#free(block);
    this.#spare.clear();
    this.#spareBytes = 0;
  }

  #free({ pointer, capacity }: Block): void {
    this.#context.check(this.#context.veda.vedaMemFreeAsync(pointer, STREAM));
    this.reservedBytes -= capacity;
  }
}

/** Up to an eighth more, so that similar sizes share their blocks. */
function capacityFor(byteLength: number): number {
  if (byteLength <= SMALLEST_BLOCK) return SMALLEST_BLOCK;
  const step = Math.min(COARSEST_STEP, 2 ** (Math.floor(Math.log2(byteLength)) - 3));
  return Math.ceil(byteLength / step) * step;
}
