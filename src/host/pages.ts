import { isMainThread } from "node:worker_threads";
import { orUndefined } from "../common/errors.js";
import { koffi, libc, systemError } from "./native.js";

const READ_AND_WRITE = 3;
const PRIVATE_AND_ANONYMOUS = 0x22;
const MAP_FIXED = 0x10;
const MAP_NORESERVE = 0x4000;
const MAP_FIXED_NOREPLACE = 0x100000;
const MADV_DONTNEED = 4;
const MADV_HUGEPAGE = 14;
const MADV_POPULATE_WRITE = 23;
export const MADVISE = "int madvise(uintptr_t address, size_t length, int advice)";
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

/** Each stays here until its pages are unmapped, even if their Pages object is dropped. */
const reservations = new Set<ArrayBuffer>();

/**
 * Addresses that end with this worker, even if it is terminated: V8 reserves those that a buffer may grow into, and
 * unmaps them with it.
 */
function reserveForWorker(length: number): ArrayBuffer {
  const reservation: ArrayBuffer = Reflect.construct(ArrayBuffer, [1, { maxByteLength: length }]);
  reservations.add(reservation);
  return reservation;
}

/**
 * Zeroed pages outside the JavaScript heap, locked in memory if the limit on that allows. They end with their thread.
 */
export class Pages {
  readonly address: bigint;
  readonly locked: boolean;
  readonly #length: number;
  readonly #reservation?: ArrayBuffer;

  constructor(byteLength: number) {
    this.#length = Math.max(1, byteLength);
    const reservation = isMainThread ? undefined : reserveForWorker(this.#length);
    this.address = reservation
      ? mmap(koffi().address(reservation), this.#length, MAP_FIXED)
      : mmap(0n, this.#length, 0);
    this.locked = libc("int mlock(uintptr_t address, size_t length)")(this.address, this.#length) === 0;
    this.#reservation = reservation;
  }

  /** Gives the memory back but keeps the addresses valid, for when something may still point at them. */
  release(): void {
    mmap(this.address, this.#length, MAP_FIXED | MAP_NORESERVE);
  }

  unmap(): void {
    if (this.#reservation) reservations.delete(this.#reservation);
    else munmap(this.address, this.#length);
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
  const [start, length] = wholePagesIn(address, byteLength);
  if (length > 0n) libc(MADVISE)(start, length, MADV_DONTNEED);
}

function wholePagesIn(address: bigint, byteLength: number): [start: bigint, length: bigint] {
  const first = (address + LARGEST_PAGE - 1n) / LARGEST_PAGE;
  const count = (address + BigInt(byteLength)) / LARGEST_PAGE - first;
  return [first * LARGEST_PAGE, count > 0n ? count * LARGEST_PAGE : 0n];
}

/**
 * For fresh memory that is about to be filled: the arguments of the calls of `MADVISE` that have its pages made at
 * once, and in large ones. That takes a fraction of the time of a fault for each. A kernel that knows neither changes
 * nothing.
 */
export function adviceBeforeFilling(address: bigint, byteLength: number): [bigint, bigint, number][] {
  return [MADV_HUGEPAGE, MADV_POPULATE_WRITE].map((advice) => [...wholePagesIn(address, byteLength), advice]);
}
