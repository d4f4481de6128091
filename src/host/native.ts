import { constants } from "node:os";
import type * as Koffi from "koffi";
import { ChipmuxError, messageOf, orUndefined, rethrowShortage } from "../common/errors.js";
import { requireDependency } from "../common/package.js";
import type { NativeLibrary } from "./host.js";

// biome-ignore lint/suspicious/noExplicitAny: a C prototype given as text has no TypeScript type
export type NativeFunction = ((...args: unknown[]) => any) & { async(...args: unknown[]): void };

let loaded: typeof Koffi | undefined;

/** koffi's own package adds only a slow way to find this one, and an install script that npm warns of. */
export function koffiPackage(arch: string = process.arch): string {
  return `@koromix/koffi-linux-${arch}`;
}

/** The one for glibc. */
export const KOFFI_BINARY = `${koffiPackage()}/linux_${process.arch}/koffi.node`;

function loadKoffi(): typeof Koffi {
  try {
    // The package's entry is slower, but knows of musl.
    return orUndefined(() => requireDependency(KOFFI_BINARY)) ?? requireDependency(koffiPackage());
  } catch (cause) {
    rethrowShortage(cause);
    throw new ChipmuxError(
      "SYSTEM_ERROR",
      `cannot load ${koffiPackage()}: ${messageOf(cause).split("\n")[0]}`,
      `Run npm install on a Linux host of this architecture (${process.arch}), without --omit=optional.`,
      { cause },
    );
  }
}

export function koffi(): typeof Koffi {
  if (!loaded) {
    const module = loadKoffi();
    // Vendors' libraries outgrow the default 128 KiB. Refused if the application has used koffi already.
    orUndefined(() => module.config({ async_stack_size: 8 * 1024 * 1024 }));
    loaded = module;
  }
  return loaded;
}

let callsInFlight = 0;

class Library implements NativeLibrary {
  readonly #handle: ReturnType<typeof Koffi.load>;
  readonly #functions = new Map<string, NativeFunction>();

  constructor(name: string | null) {
    this.#handle = koffi().load(name);
  }

  bind(prototype: string): NativeFunction {
    const bound = this.#functions.get(prototype) ?? (this.#handle.func(prototype) as NativeFunction);
    this.#functions.set(prototype, bound);
    return bound;
  }

  async call(prototype: string, ...args: unknown[]): Promise<number> {
    return offThread(this.bind(prototype), ...args);
  }
}

// koffi unmaps a library once its handle is collected, so every handle is kept for good.
const libraries = new Map<string | null, Library>();

/** @param name A soname or path; null is the process itself, where libc is found behind any `LD_PRELOAD`. */
export function loadLibrary(name: string | null): Library {
  const library = libraries.get(name) ?? new Library(name);
  libraries.set(name, library);
  return library;
}

const RTLD_NOW = 2;
const RTLD_NODELETE = 0x1000;

/**
 * dlopen(3) for a library that starts threads. The library is never unmapped, even when the worker that loaded it
 * ends, since its threads would then crash.
 */
export function openForGood(path: string, flags = 0): bigint | null {
  return libc("void *dlopen(const char *path, int flags)")(path, RTLD_NOW | RTLD_NODELETE | flags);
}

/** The address of a function in such a library. */
export function loadForGood(path: string, symbol: string): bigint {
  // Bound first, because looking up a symbol clears the last error.
  const lastError = libc("const char *dlerror()");
  const find = libc("void *dlsym(void *library, const char *symbol)");
  const library = openForGood(path);
  const address = library && find(library, symbol);
  if (!address) throw new Error(lastError());
  return address;
}

const functionsByAddress = new Map<string, NativeFunction>();

/** Makes a C function pointer callable, once: a worker that is terminated within that step ends the process. */
export function functionAt(address: bigint, result: string, parameters: string[]): NativeFunction {
  const key = `${result} ${address}(${parameters})`;
  const bound = functionsByAddress.get(key) ?? koffi().decode(address, koffi().proto(result, parameters));
  functionsByAddress.set(key, bound);
  return bound;
}

/** A copy of native memory. `koffi.view` has the same hazard as binding. */
export function readMemory(address: bigint, byteLength: number): ArrayBuffer {
  const copy = new Uint8Array(byteLength);
  if (byteLength > 0) libc("void *memcpy(void *target, const void *source, size_t length)")(copy, address, byteLength);
  return copy.buffer;
}

/** Calls `native` on a thread of libuv's pool. */
export function offThread<T>(native: NativeFunction, ...args: unknown[]): Promise<T> {
  return new Promise((resolve, reject) => {
    native.async(...args, (error: Error | null, result: T) => {
      callsInFlight--;
      if (error) reject(error);
      else resolve(result);
    });
    callsInFlight++;
  });
}

/** Missing from `fs.constants`, because Node sets it on its own files unasked. */
export const O_CLOEXEC = 0o2000000;

export function libc(prototype: string): NativeFunction {
  return loadLibrary(null).bind(prototype);
}

/** That of a function or a variable in any library that is loaded globally. */
export function addressInProcess(symbol: string): bigint | null {
  return libc("void *dlsym(void *library, const char *symbol)")(null, symbol);
}

/** Reads the C library's environment, which a worker's `process.env` does not reach. */
export function getenv(name: string): string | null {
  return libc("const char *getenv(const char *name)")(name);
}

/** Writes it. Unless it may `overwrite`, a value that is there stays. */
export function setenv(name: string, value: string, { overwrite = true } = {}): void {
  libc("int setenv(const char *name, const char *value, int overwrite)")(name, value, Number(overwrite));
}

/** A copy of a descriptor that children do not inherit, and that is none of the standard streams. */
export function duplicate(fd: number): number {
  const [F_DUPFD_CLOEXEC, FIRST_AFTER_STDIO] = [1030, 3];
  return libc("int fcntl(int fd, int command, int lowest)")(fd, F_DUPFD_CLOEXEC, FIRST_AFTER_STDIO);
}

/** An error like Node's own for the system call that has just failed. */
export function systemError(call: string, errno = koffi().errno()): NodeJS.ErrnoException {
  const code = Object.entries(constants.errno).find(([, number]) => number === errno)?.[0] ?? `error ${errno}`;
  return Object.assign(new Error(`${call} failed with ${code}`), { code });
}

/** Ends the process. `process.exit` alone would wait for a thread that is stuck in a driver. */
export function exitProcess(code: number): never {
  if (callsInFlight > 0) exitAtOnce(code);
  process.exit(code);
}

/** Runs no exit handler, and waits for no thread. */
export function exitAtOnce(code: number): never {
  return libc("void _exit(int status)")(code) as never;
}
