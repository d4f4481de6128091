import type { Spec } from "../../array/shape.js";

/** Beyond this, no more is kept than is in use, which is enough to replace every weight at each step. */
const BYTES_ALLOWED = 128 * 1024 * 1024;
const MOST_BUFFERS = 2048;

/** Freed buffers, kept for the next tensor of the same dtype and shape. */
export class Spares<Buffer extends { readonly spec: Spec; readonly byteLength: number }> {
  readonly #destroy: (buffer: Buffer) => void;
  readonly #bySpec = new Map<string, Buffer[]>();
  #bytes = 0;
  #count = 0;

  constructor(destroy: (buffer: Buffer) => void) {
    this.#destroy = destroy;
  }

  take({ key }: Spec): Buffer | undefined {
    return this.#takeFrom(this.#bySpec.get(key));
  }

  /** `allBytes` counts the buffers in use as well as the spare ones. */
  keep(buffer: Buffer, allBytes: number): void {
    const bytesInUse = allBytes - this.#bytes - buffer.byteLength;
    if (this.#count === MOST_BUFFERS || this.#bySpec.size === MOST_BUFFERS) this.dropAll();
    const alike = this.#bySpec.get(buffer.spec.key);
    if (alike) alike.push(buffer);
    else this.#bySpec.set(buffer.spec.key, [buffer]);
    this.#bytes += buffer.byteLength;
    this.#count++;
    if (this.#bytes > BYTES_ALLOWED + bytesInUse) this.dropAll();
  }

  /** Before an allocation, so that what is kept beyond the allowance never raises the peak. */
  giveWayTo(byteLength: number): void {
    const most = Math.max(BYTES_ALLOWED, this.#bytes - byteLength);
    for (const alike of this.#bySpec.values()) {
      if (this.#bytes <= most) return;
      while (alike.length > 0 && this.#bytes > most) this.#destroy(this.#takeFrom(alike) as Buffer);
    }
  }

  dropAll(): void {
    for (const buffer of [...this.#bySpec.values()].flat()) this.#destroy(buffer);
    this.#bySpec.clear();
    this.#bytes = 0;
    this.#count = 0;
  }

  #takeFrom(alike: Buffer[] | undefined): Buffer | undefined {
    const buffer = alike?.pop();
    if (!buffer) return undefined;
    this.#bytes -= buffer.byteLength;
    this.#count--;
    return buffer;
  }
}
