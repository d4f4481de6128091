import { orUndefined } from "../common/errors.js";
import { koffi, libc, systemError } from "./native.js";

const READ_AND_WRITE = 3;
const PRIVATE_AND_ANONYMOUS = 0x22;
const MAP_FIXED = 0x10;
const MAP_NORESERVE = 0x4000;
const MAP_FIXED_NOREPLACE = 0x100000;
const MADV_DONTNEED = 4;
/** The largest page size of any supported kernel. */
const LARGEST_PAGE = 65536n;

function mmap(address: bigint, length: number, flags: number): bigint {
  const map = libc("intptr_t mmap(uintptr_t address, size_t length, int protection, int flags, int fd, long offset)");
  const mapped = BigInt(map(address, length, READ_AND_WRITE, PRIVATE_AND_ANONYMOUS | flags, -1, 0));
  if (mapped === -1n) throw systemError("mmap");
  return mapped;
}

function munmap(address: bigint, length: number): void {
  libc("int munmap(uintptr_t address, size_t length)")(address, length);
}

/** Zeroed pages outside the JavaScript heap, locked in memory if the limit on that allows. */
export class Pages {
  /** Keeps each range reserved until `unmap`, even if its Pages object is dropped. */
  static readonly #reservations = new Set<ArrayBuffer>();

  readonly address: bigint;
  readonly locked: boolean;
  readonly #length: number;
  readonly #reservation: ArrayBuffer;

  constructor(byteLength: number) {
    this.#length = Math.max(1, byteLength);
    // V8 reserves the addresses that a buffer may grow into, and unmaps them with it. So they end with their thread,
    // even if that is terminated.
    this.#reservation = Reflect.construct(ArrayBuffer, [1, { maxByteLength: this.#length }]);
    this.address = mmap(koffi().address(this.#reservation), this.#length, MAP_FIXED);
    Pages.#reservations.add(this.#reservation);
    this.locked = libc("int mlock(uintptr_t address, size_t length)")(this.address, this.#length) === 0;
  }

  /** Gives the memory back but keeps the addresses valid, for when something may still point at them. */
  release(): void {
    mmap(this.address, this.#length, MAP_FIXED | MAP_NORESERVE);
  }

  unmap(): void {
    Pages.#reservations.delete(this.#reservation);
  }
}

/**
 * Keeps a range that a library has just unmapped valid, unless something is mapped there.
 * @returns A function that gives it up.
 */
export function reserveAddresses(address: bigint, length: number): () => void {
  const mapped = orUndefined(() => mmap(address, length, MAP_FIXED_NOREPLACE | MAP_NORESERVE));
  return () => mapped && munmap(mapped, length);
}

/** Gives the whole pages within a range back to the kernel. They read as zeros from then on. */
export function discardPages(address: bigint, byteLength: number): void {
  const first = (address + LARGEST_PAGE - 1n) / LARGEST_PAGE;
  const count = (address + BigInt(byteLength)) / LARGEST_PAGE - first;
  if (count <= 0n) return;
  const advise = libc("int madvise(uintptr_t address, size_t length, int advice)");
  advise(first * LARGEST_PAGE, count * LARGEST_PAGE, MADV_DONTNEED);
}
