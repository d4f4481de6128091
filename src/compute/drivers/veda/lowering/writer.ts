import { ChipmuxError } from "../../../../common/errors.js";
import { listChoices } from "../../../../common/text.js";
import { byteLengthOf, type DType } from "../../../array/dtype.js";
import { DTYPE_CODES } from "../abi.js";
import type { Action, Place, Program, Step } from "../protocol.js";

/** A run of elements in one of a program's buffers. It has no shape: the kernels take only counts. */
export interface Value extends Place {
  dtype: DType;
  size: number;
}

export function codeOf({ dtype }: { dtype: DType }): number {
  return DTYPE_CODES[dtype] ?? lacks(dtype, `Use ${listChoices(Object.keys(DTYPE_CODES))}.`);
}

export function lacks(
  what: string,
  fix = "Move the operands to another device with `to`, and compute it there.",
): never {
  throw new ChipmuxError("UNSUPPORTED", `veda-tensors has no kernel for ${what}`, fix);
}

/** Shares the memory of `value`. */
export function part(value: Value, start: number, size: number): Value {
  return { ...value, byteOffset: value.byteOffset + byteLengthOf(value.dtype, start), size };
}

/** Collects the steps of a program, and works out how long each buffer is needed. */
export class ProgramWriter {
  readonly #inputCount: number;
  /** By slot. */
  readonly #byteLengths: number[] = [];
  readonly #steps: { action: Action; targets: Value[]; args: Step["args"] }[] = [];

  /** The first values that are made stand for the inputs. */
  constructor(inputCount: number) {
    this.#inputCount = inputCount;
  }

  value(dtype: DType, size: number): Value {
    codeOf({ dtype });
    return { slot: this.#byteLengths.push(byteLengthOf(dtype, size)) - 1, byteOffset: 0, dtype, size };
  }

  /** @param targets What it writes, which come first among its arguments. A step with none always runs. */
  step(action: Action, targets: Value[], args: Step["args"]): void {
    this.#steps.push({ action, targets, args: [...targets, ...args] });
  }

  /** A step that writes one new value. */
  compute(action: Action, dtype: DType, size: number, args: Step["args"]): Value {
    const result = this.value(dtype, size);
    this.step(action, [result], args);
    return result;
  }

  copy(source: Value, target = this.value(source.dtype, source.size)): Value {
    this.step("copy", [target], [source, byteLengthOf(source.dtype, source.size)]);
    return target;
  }

  finish(results: Value[]): Program {
    const outputs = this.#ownSlotsFor(results);
    return { steps: this.#stepsNeededFor(outputs), outputs };
  }

  /** Each output needs a whole buffer of its own, so any other is copied. */
  #ownSlotsFor(results: Value[]): number[] {
    const outputs: number[] = [];
    for (const value of results) {
      const isWhole = byteLengthOf(value.dtype, value.size) === this.#byteLengths[value.slot];
      const isOwn = isWhole && value.slot >= this.#inputCount && !outputs.includes(value.slot);
      outputs.push((isOwn ? value : this.copy(value)).slot);
    }

    return outputs;
  }

  /** Going backwards finds the steps that nothing needs, and meets each buffer first at its last use. */
  #stepsNeededFor(outputs: readonly number[]): Step[] {
    const firstUses = new Map<number, Step | undefined>(outputs.map((slot) => [slot, undefined]));
    const steps: Step[] = [];
    for (const { action, targets, args } of this.#steps.toReversed()) {
      if (targets.length > 0 && !targets.some(({ slot }) => firstUses.has(slot))) continue;
      const step: Step = { action, args, makes: [], frees: [] };
      for (const arg of args) {
        if (typeof arg !== "object" || arg.slot < this.#inputCount) continue;
        if (!firstUses.has(arg.slot)) step.frees.push(arg.slot);
        firstUses.set(arg.slot, step);
      }
      steps.push(step);
    }
    for (const [slot, step] of firstUses) step?.makes.push([slot, this.#byteLengths[slot] as number]);
    return steps.reverse();
  }
}
