import type { Spec } from "../../array/shape.js";

/** Beyond this, no more is kept than is in use, which is enough to replace every weight at each step. */
const BYTES_ALLOWED = 128 * 1024 * 1024;
const MOST_BLOCKS = 2048;

/** Freed blocks, kept for the next tensor of the same dtype and shape. */
export class Spares<Block extends { readonly spec: Spec; readonly byteLength: number }> {
  readonly #destroy: (block: Block) => void;
  readonly #bySpec = new Map<string, Block[]>();
  #bytes = 0;
  #count = 0;

  constructor(destroy: (block: Block) => void) {
    this.#destroy = destroy;
  }

  take({ key }: Spec): Block | undefined {
    return this.#takeFrom(this.#bySpec.get(key));
  }

  /** `allBytes` counts the blocks in use as well as the spare ones. */
  keep(block: Block, allBytes: number): void {
    const bytesInUse = allBytes - this.#bytes - block.byteLength;
    if (this.#count === MOST_BLOCKS || this.#bySpec.size === MOST_BLOCKS) this.dropAll();
    const alike = this.#bySpec.get(block.spec.key);
    if (alike) alike.push(block);
    else this.#bySpec.set(block.spec.key, [block]);
    this.#bytes += block.byteLength;
    this.#count++;
    if (this.#bytes > BYTES_ALLOWED + bytesInUse) this.dropAll();
  }

  /** Before an allocation, so that what is kept beyond the allowance never raises the peak. */
  giveWayTo(byteLength: number): void {
    const most = Math.max(BYTES_ALLOWED, this.#bytes - byteLength);
    for (const alike of this.#bySpec.values()) {
      if (this.#bytes <= most) return;
      while (alike.length > 0 && this.#bytes > most) this.#destroy(this.#takeFrom(alike) as Block);
    }
  }

  dropAll(): void {
    for (const block of [...this.#bySpec.values()].flat()) this.#destroy(block);
    this.#bySpec.clear();
    this.#bytes = 0;
    this.#count = 0;
  }

  #takeFrom(alike: Block[] | undefined): Block | undefined {
    const block = alike?.pop();
    if (!block) return undefined;
    this.#bytes -= block.byteLength;
    this.#count--;
    return block;
  }
}
