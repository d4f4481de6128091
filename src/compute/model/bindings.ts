import { usageError } from "../../common/errors.js";
import { deviceMismatch } from "../device/context.js";
import type { Device } from "../device/device.js";
import type { Binding, Program } from "../driver.js";
import { disposedError, Uses } from "../lifetime.js";
import { PinnedMemory } from "../pinned-memory.js";
import type { PinnedRegion } from "../pinned-region.js";
import type { ValueInfo } from "../values.js";
import { checkSpec, inModelOrder, type Side } from "./arguments.js";

/** Enough for a ring of buffers, and few enough to search one by one. */
const MOST_BINDINGS = 32;

export interface Bound {
  inputs: readonly PinnedRegion[];
  outputs: readonly PinnedRegion[];
  binding: Binding;
  uses: Uses;
}

/** The sets of pinned memory that a model has run on. Running on one again needs no check and no allocation. */
export class Bindings {
  readonly #program: Program;
  readonly #device: Device;
  readonly #known: Bound[] = [];
  #freed = false;

  constructor(program: Program, device: Device) {
    this.#program = program;
    this.#device = device;
  }

  find(givenInputs: unknown, givenOutputs: unknown): Bound {
    const inputs = inModelOrder(givenInputs, this.#program.inputs, "input");
    const outputs = inModelOrder(givenOutputs, this.#program.outputs, "output");
    for (let index = this.#known.length - 1; index >= 0; index--) {
      const bound = this.#known[index];
      // A getter on an argument can run any code, even calls that push this binding out.
      if (bound && matches(bound.inputs, inputs) && matches(bound.outputs, outputs) && this.#known[index] === bound)
        return bound;
    }
    return this.#bind(
      this.#check(inputs, this.#program.inputs, "input"),
      this.#check(outputs, this.#program.outputs, "output"),
    );
  }

  free(): void {
    this.#freed = true;
    for (const { uses } of this.#known.splice(0)) uses.release();
  }

  #check(given: readonly unknown[], infos: readonly ValueInfo[], side: Side): PinnedRegion[] {
    return infos.map((info, index) => {
      if (info.container)
        throw usageError(`${side} "${info.name}" is a ${info.container}, which cannot be pinned`, "Use `infer`.");
      const region = PinnedMemory.regionOf(given[index]);
      if (region.device !== this.#device) {
        throw deviceMismatch("pinned memory", this.#device, region.device, "Allocate it on the model's Accelerator.");
      }
      checkSpec(info, side, region.spec.dtype, region.spec.shape);
      return region;
    });
  }

  #bind(inputs: PinnedRegion[], outputs: PinnedRegion[]): Bound {
    if (this.#freed) throw disposedError("Model");
    if (outputs.some((region, index) => inputs.includes(region) || outputs.indexOf(region) !== index)) {
      throw usageError(
        "an output shares its pinned memory with another argument",
        "Give each output memory of its own.",
      );
    }
    const binding = this.#program.bind(inputs, outputs);
    const bound = { inputs, outputs, binding, uses: new Uses(() => binding.free()) };
    if (this.#known.push(bound) > MOST_BINDINGS) this.#known.shift()?.uses.release();
    return bound;
  }
}

function matches(regions: readonly PinnedRegion[], given: readonly unknown[]): boolean {
  for (let index = 0; index < regions.length; index++) {
    if (PinnedMemory.regionOf(given[index]) !== regions[index]) return false;
  }
  return true;
}
