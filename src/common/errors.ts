import { types } from "node:util";

/** Every error code, with the exit status that the command gives for it. */
const EXIT_CODES = {
  BAD_USAGE: 2,
  NO_SUCH_KIND: 2,
  NO_SUCH_DEVICE: 2,
  NO_SUCH_LEASE: 2,
  NO_ACCELERATOR: 2,
  NOT_ENOUGH_DEVICES: 2,
  INVALID_SHAPE: 2,
  INVALID_TYPE: 2,
  DEVICE_UNUSABLE: 2,
  OUTSIDE_POOL: 2,
  OUTSIDE_LEASE: 2,
  AGAINST_POLICY: 2,
  DEVICES_BUSY: 75,
  TIMED_OUT: 124,
  NOT_EXECUTABLE: 126,
  COMMAND_NOT_FOUND: 127,
  ABORTED: 1,
  SKIPPED: 1,
  BAD_FILE: 1,
  OUTPUT_TOO_LARGE: 1,
  CANNOT_ISOLATE: 1,
  LEASE_ENDED: 1,
  PERMISSION_DENIED: 1,
  STILL_IN_USE: 1,
  SYSTEM_ERROR: 1,
  VENDOR_FAILED: 1,
  NO_DRIVER: 2,
  UNSUPPORTED: 2,
  INVALID_SIZE: 2,
  OUT_OF_RANGE: 2,
  SHAPE_MISMATCH: 2,
  DTYPE_MISMATCH: 2,
  DEVICE_MISMATCH: 2,
  QUEUE_FULL: 75,
  BAD_MODEL: 1,
  COMPUTE_FAILED: 1,
  DISPOSED: 1,
  NOT_LAUNCHED: 1,
  NOT_TRACEABLE: 1,
  NOT_DIFFERENTIABLE: 1,
  OUT_OF_MEMORY: 1,
  DEVICE_LOST: 1,
  NO_CLUSTER: 1,
  CLUSTER_UNREACHABLE: 1,
  CLUSTER_FAILED: 1,
  VERSION_MISMATCH: 1,
  SLICE_BROKEN: 1,
  SETUP_FAILED: 1,
  RANK_FAILED: 1,
  NO_SUCH_SLICE: 2,
  NO_SUCH_RUN: 2,
  UPLOAD_TOO_LARGE: 2,
  HOST_LOST: 69,
} as const;

export type ErrorCode = keyof typeof EXIT_CODES;

export interface ErrorDescription {
  code: ErrorCode;
  message: string;
  fix: string;
}

/** What chipmux throws: a stable `code` to branch on, and a `fix` to show. */
export class ChipmuxError extends Error {
  override readonly name = "ChipmuxError";
  readonly code: ErrorCode;
  readonly fix: string;

  constructor(code: ErrorCode, message: string, fix: string, options?: { cause?: unknown }) {
    super(message, options);
    this.code = code;
    this.fix = fix;
  }

  /** The status that the `chipmux` command exits with for this error. */
  get exitCode(): number {
    return EXIT_CODES[this.code];
  }

  toJSON(): ErrorDescription {
    return { code: this.code, message: this.message, fix: this.fix };
  }
}

/** For an error that has come from another thread or process. */
export function errorFrom({ code, message, fix }: ErrorDescription): ChipmuxError {
  return new ChipmuxError(code, message, fix);
}

export function usageError(message: string, fix: string): ChipmuxError {
  return new ChipmuxError("BAD_USAGE", message, fix);
}

/** Under Jest, Node's own errors come from another realm, and are no instances of `Error`. */
function isError(value: unknown): value is Error {
  return value instanceof Error || types.isNativeError(value);
}

export function messageOf(error: unknown): string {
  return isError(error) ? error.message : String(error);
}

export function errnoOf(error: unknown): string | undefined {
  return (error as NodeJS.ErrnoException | undefined)?.code;
}

/** The errors that say only that something has run out, with what to do about each. */
const SHORTAGES: Record<string, string> = {
  EMFILE: "This process has run out of file descriptors. Raise `ulimit -n`.",
  ENFILE: "The host has run out of file descriptors. Close some programs, or raise fs.file-max.",
  EAGAIN: "This user has run out of processes. Raise `ulimit -u`, or run fewer at once.",
  ENOMEM: "Memory has run out. Free some, and try again.",
  ENOSPC: "The disk has run out of space or of inodes. Free some, and try again.",
};

export function isShortage(error: unknown): boolean {
  return (errnoOf(error) ?? "") in SHORTAGES;
}

/** A look that has failed for want of descriptors or memory must not pass for one that has found nothing. */
export function rethrowShortage(error: unknown): void {
  if (["EMFILE", "ENFILE", "ENOMEM"].includes(errnoOf(error) ?? "")) throw error;
}

export function toChipmuxError(error: unknown): ChipmuxError {
  if (error instanceof ChipmuxError) return error;
  // The command and the library are bundled apart, so each has a class of its own.
  if (isError(error) && error.name === "ChipmuxError") return error as ChipmuxError;
  const fix =
    SHORTAGES[errnoOf(error) ?? ""] ??
    "If the cause is not on this host, report it with the file that `chipmux capture` writes.";
  return new ChipmuxError("SYSTEM_ERROR", messageOf(error), fix, { cause: error });
}

/** The result of `action`, or undefined if it throws: for files and processes that may vanish at any moment. */
export function orUndefined<T>(action: () => T): T | undefined {
  try {
    return action();
  } catch {
    return undefined;
  }
}

/** Like `orUndefined`, where undefined is taken to mean that something is not there. A shortage is thrown. */
export function orAbsent<T>(action: () => T): T | undefined {
  try {
    return action();
  } catch (error) {
    return void rethrowShortage(error);
  }
}
