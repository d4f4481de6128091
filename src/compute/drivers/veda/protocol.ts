import type { MessagePort } from "node:worker_threads";
import { ChipmuxError, type ErrorDescription } from "../../../common/errors.js";
import type { DType } from "../../array/dtype.js";
import type { ParameterType } from "../../driver.js";
import type { TENSOR_FUNCTIONS } from "./abi.js";

// What passes between the caller's thread and a card's. The caller names everything by number, so that it need not wait.

/** A place in one of a program's buffers. Its inputs come first, and then those that its steps make. */
export interface Place {
  slot: number;
  byteOffset: number;
}

/** A single element as its bits: a bigint if there are 64. */
export type Bits = number | bigint;

type KernelName<Name> = Name extends `veda_tensors_ll_${infer Kernel}` ? Kernel : never;

/** A low-level kernel of veda-tensors, or one of the few other things that a program does. */
export type Action = Exclude<KernelName<keyof typeof TENSOR_FUNCTIONS>, "count"> | "fill" | "copy" | "requireNonZero";

export interface Step {
  action: Action;
  args: (Place | Bits)[];
  /** The buffers to allocate before it, and to free after it. */
  makes: [slot: number, byteLength: number][];
  frees: number[];
}

export interface Program {
  steps: Step[];
  outputs: number[];
}

/** Buffers by number, each followed by an offset in bytes. */
export type Operands = number[];

export type Argument = [type: ParameterType, value: number | bigint | [buffer: number, byteOffset: number]];

/** What the card's thread does in order, with no answer. */
export interface Commands {
  upload(buffer: number, data: ArrayBufferView): void;
  uploadElement(buffer: number, byteLength: number, bits: Bits): void;
  copy(operands: Operands, byteLength: number): void;
  supersede(old: number, next: number): void;
  free(buffer: number): void;
  define(id: number, program: Program): void;
  forget(id: number): void;
  /** The outputs get the numbers from `firstOutput` on. */
  run(id: number, inputs: Operands, firstOutput: number): void;
  launch(kernel: number, args: Argument[]): void;
  unloadModule(module: number): void;
}

/** What it does in the same order, and answers. */
export interface Questions {
  open(): void;
  download(operand: Operands, dtype: DType, size: number): ArrayBufferView;
  synchronize(): void;
  memory(): { allocatedBytes: number; reservedBytes: number };
  loadModule(path: string): number;
  findKernel(module: number, name: string): number;
  call(kernel: number, args: Argument[]): bigint;
  close(): void;
}

export type Message<Methods> = {
  [Name in keyof Methods]: Methods[Name] extends (...args: infer Args) => unknown ? [Name, ...Args] : never;
}[keyof Methods];

export interface Batch {
  commands: Message<Commands>[];
  /** How much they add to the backlog. */
  weight: number;
  /** Comes after the commands. Questions are answered in order. */
  question?: Message<Questions>;
}

/** Nothing follows `lost`, which also answers every open question. */
export type Reply = { value: unknown } | { error: ErrorDescription } | { lost: ErrorDescription };

/** The counters that both threads share. */
export const Shared = { BACKLOG: 0, REPLIES: 1, IS_LOST: 2 } as const;

export interface CardOrder {
  id: string;
  ordinal: number;
  totalBytes: number;
  port: MessagePort;
  shared: Int32Array;
}

export function lostError(id: string, reason: string): ChipmuxError {
  const fix =
    "Its tensors are gone, and only a new process can open it again. If you launched a kernel of your own, check that first.";
  return new ChipmuxError("DEVICE_LOST", `${id} was lost: ${reason}`, fix);
}
