import { ChipmuxError } from "../../../../common/errors.js";
import type { DType } from "../../../array/dtype.js";
import { newArray } from "../../../array/memory.js";
import { specOf } from "../../../array/shape.js";
import type { ParameterType } from "../../../driver.js";
import { MissedWrites } from "../../missed-writes.js";
import type { Argument, Bits, Commands, Operands, Program, Questions } from "../protocol.js";
import { type Actions, actionsOn } from "./actions.js";
import { type CardContext, STREAM } from "./context.js";
import { type Block, Pool } from "./pool.js";
import { UserKernels } from "./user-kernels.js";

const MOST_UNREPORTED = 64;

/**
 * Carries out what the caller's thread asks for. By then the caller has moved on, so a command that fails leaves its error
 * in the buffers that it would have made, and that error passes to whatever reads them.
 */
export class Card implements Commands, Omit<Questions, "open"> {
  readonly #context: CardContext;
  readonly #actions: Actions;
  readonly #pool: Pool;
  readonly #kernels: UserKernels;
  readonly #programs = new Map<number, Program>();
  readonly #buffers = new Map<number, Block | ChipmuxError>();
  readonly #missedWrites = new MissedWrites<number>();
  /** The first failures that the caller has not heard of. */
  readonly #unreported = new Set<ChipmuxError>();

  constructor(context: CardContext, totalBytes: number) {
    this.#context = context;
    this.#actions = actionsOn(context);
    this.#pool = new Pool(context, totalBytes);
    this.#kernels = new UserKernels(context);
  }

  upload(buffer: number, data: ArrayBufferView): void {
    const context = this.#context;
    this.#create(buffer, data.byteLength, (pointer) =>
      context.veda.vedaMemcpyHtoDAsync(pointer, context.lend(data), data.byteLength, STREAM),
    );
  }

  uploadElement(buffer: number, byteLength: number, bits: Bits): void {
    this.#create(buffer, byteLength, (pointer) => this.#actions.fill(pointer, byteLength, bits, 1));
  }

  copy(operands: Operands, byteLength: number): void {
    try {
      this.#context.check(this.#actions.copy(...this.#pointersOf(operands), byteLength));
    } catch (error) {
      this.#missWrites([operands[0] as number], error);
    }
  }

  supersede(old: number, next: number): void {
    const [block, outcome] = [old, next].map((buffer) => this.#buffers.get(buffer));
    if (outcome instanceof Error && block && !(block instanceof Error)) {
      this.#buffers.delete(old);
      this.#buffers.set(next, block);
      this.#missWrites([next], outcome);
    }
    this.free(old);
  }

  free(buffer: number): void {
    const block = this.#buffers.get(buffer);
    this.#buffers.delete(buffer);
    this.#missedWrites.forget(buffer);
    if (block && !(block instanceof Error)) this.#pool.give(block);
  }

  define(id: number, program: Program): void {
    this.#programs.set(id, program);
  }

  forget(id: number): void {
    this.#programs.delete(id);
  }

  run(id: number, inputs: Operands, firstOutput: number): void {
    const { steps, outputs } = this.#programs.get(id) as Program;
    const blocks = new Map<number, Block>();
    try {
      const pointers = this.#pointersOf(inputs);
      for (const { action, args, makes, frees } of steps) {
        for (const [slot, byteLength] of makes) {
          const block = this.#pool.take(byteLength);
          blocks.set(slot, block);
          pointers[slot] = block.pointer;
        }
        const values = args.map((arg) =>
          typeof arg === "object" ? offsetBy(pointers[arg.slot] as bigint, arg.byteOffset) : arg,
        );
        this.#context.check(this.#actions[action](...values));
        for (const slot of frees) {
          this.#pool.give(blocks.get(slot) as Block);
          blocks.delete(slot);
        }
      }
      for (const [index, slot] of outputs.entries()) this.#buffers.set(firstOutput + index, blocks.get(slot) as Block);
    } catch (error) {
      this.#spoil(
        outputs.map((_, index) => firstOutput + index),
        error,
      );
      for (const block of blocks.values()) this.#pool.give(block);
    }
  }

  launch(kernel: number, args: Argument[]): void {
    try {
      this.#kernels.launch(kernel, this.#resolve(args));
    } catch (error) {
      this.#missWrites(
        args.flatMap(([, value]) => (typeof value === "object" ? value[0] : [])),
        error,
      );
    }
  }

  unloadModule(module: number): void {
    this.#kernels.unload(module);
  }

  download(operand: Operands, dtype: DType, size: number): ArrayBufferView {
    const context = this.#context;
    const [pointer] = this.#pointersOf(operand);
    const data = context.lend(newArray(specOf(dtype, [size])));
    context.check(context.veda.vedaMemcpyDtoHAsync(data, pointer, data.byteLength, STREAM));
    context.synchronize();
    return data;
  }

  synchronize(): void {
    this.#context.synchronize();
    const [first] = this.#unreported;
    this.#unreported.clear();
    if (first) throw first;
  }

  memory(): ReturnType<Questions["memory"]> {
    const { allocatedBytes, reservedBytes } = this.#pool;
    return { allocatedBytes, reservedBytes };
  }

  loadModule(path: string): number {
    return this.#kernels.load(path);
  }

  findKernel(module: number, name: string): number {
    return this.#kernels.find(module, name);
  }

  call(kernel: number, args: Argument[]): bigint {
    const result = new BigInt64Array(1);
    this.#kernels.launch(kernel, this.#resolve(args), result);
    this.#context.synchronize();
    return result[0] as bigint;
  }

  close(): void {
    this.#context.close();
  }

  /** The caller has now heard of `error`, so `synchronize` does not repeat it. */
  reported(error: ChipmuxError): void {
    this.#unreported.delete(error);
    this.#missedWrites.reported(error);
  }

  #create(buffer: number, byteLength: number, write: (pointer: bigint) => number): void {
    try {
      const block = this.#pool.take(byteLength);
      this.#buffers.set(buffer, block);
      this.#context.check(write(block.pointer));
    } catch (error) {
      this.#spoil([buffer], error);
    }
  }

  #spoil(buffers: number[], error: unknown): void {
    const failure = this.#note(error);
    for (const buffer of buffers) {
      this.free(buffer);
      this.#buffers.set(buffer, failure);
    }
  }

  #missWrites(buffers: number[], error: unknown): void {
    const failure = this.#note(error);
    for (const buffer of buffers) this.#missedWrites.add(buffer, failure);
  }

  /** Throws what the card cannot go on after. */
  #note(error: unknown): ChipmuxError {
    if (!(error instanceof ChipmuxError) || error.code === "DEVICE_LOST") throw error;
    if (this.#unreported.size < MOST_UNREPORTED) this.#unreported.add(error);
    return error;
  }

  #pointersOf(operands: Operands): bigint[] {
    const pointers: bigint[] = [];
    for (let index = 0; index < operands.length; index += 2) {
      const block = this.#buffers.get(operands[index] as number) as Block | ChipmuxError;
      if (block instanceof Error) throw block;
      this.#missedWrites.check(operands[index] as number);
      pointers.push(offsetBy(block.pointer, operands[index + 1] as number));
    }
    return pointers;
  }

  #resolve(args: Argument[]): [ParameterType, Bits][] {
    return args.map(([type, value]) => [
      type,
      typeof value === "object" ? (this.#pointersOf(value)[0] as bigint) : value,
    ]);
  }
}

function offsetBy(pointer: bigint, bytes: number): bigint {
  return bytes === 0 ? pointer : pointer + BigInt(bytes);
}
