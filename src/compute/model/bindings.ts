import { usageError } from "../../common/errors.js";
import type { ValueInfo } from "../array/values.js";
import { disposedError, Uses } from "../async/lifetime.js";
import { deviceMismatch } from "../device/context.js";
import type { Device } from "../device/device.js";
import type { Binding, LoadedModel } from "../driver.js";
import { PinnedMemory } from "../pinned/memory.js";
import type { PinnedRegion } from "../pinned/region.js";
import { checkSpec } from "./arguments.js";
import { fromNames, inList, isByName, NONE, type Side } from "./names.js";

/** Enough for a ring of buffers, and few enough to search one by one. */
const MOST_BINDINGS = 32;

export interface Bound {
  /** Those for `overridden` come last. */
  inputs: readonly PinnedRegion[];
  overridden: readonly ValueInfo[];
  outputs: readonly PinnedRegion[];
  binding: Binding;
  uses: Uses;
}

/** The sets of pinned memory that a model has run on. Running on one again needs no check and no allocation. */
export class Bindings {
  readonly #model: LoadedModel;
  readonly #device: Device;
  readonly #known: Bound[] = [];
  #freed = false;

  constructor(model: LoadedModel, device: Device) {
    this.#model = model;
    this.#device = device;
  }

  find(givenInputs: unknown, givenOutputs: unknown): Bound {
    const { inputs: inputInfos, outputs: outputInfos, overridableInputs = NONE } = this.#model;
    const named = isByName(givenInputs, inputInfos, overridableInputs)
      ? fromNames(givenInputs, inputInfos, overridableInputs, "input", "refused")
      : undefined;
    const inputs = named?.values ?? inList(givenInputs, inputInfos, "input");
    const overridden = named?.overridden ?? NONE;
    const outputs = isByName(givenOutputs, outputInfos)
      ? fromNames(givenOutputs, outputInfos, NONE, "output", "refused").values
      : inList(givenOutputs, outputInfos, "output");
    for (let index = this.#known.length - 1; index >= 0; index--) {
      const bound = this.#known[index];
      if (!bound || (bound.overridden !== overridden && !areSame(bound.overridden, overridden))) continue;
      // A getter on an argument can run any code, even calls that push this binding out.
      if (matches(bound.inputs, inputs) && matches(bound.outputs, outputs) && this.#known[index] === bound)
        return bound;
    }
    return this.#bind(
      this.#check(inputs, [...inputInfos, ...overridden], "input"),
      this.#check(outputs, outputInfos, "output"),
      overridden,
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

  #bind(inputs: PinnedRegion[], outputs: PinnedRegion[], overridden: readonly ValueInfo[]): Bound {
    if (this.#freed) throw disposedError("Model");
    if (outputs.some((region, index) => inputs.includes(region) || outputs.indexOf(region) !== index)) {
      throw usageError(
        "an output shares its pinned memory with another argument",
        "Give each output memory of its own.",
      );
    }
    const binding = this.#model.bind(inputs, outputs, overridden);
    const bound = { inputs, overridden, outputs, binding, uses: new Uses(() => binding.free()) };
    if (this.#known.push(bound) > MOST_BINDINGS) this.#known.shift()?.uses.release();
    return bound;
  }
}

function areSame(a: readonly ValueInfo[], b: readonly ValueInfo[]): boolean {
  return a.length === b.length && a.every((info, index) => info === b[index]);
}

function matches(regions: readonly PinnedRegion[], given: readonly unknown[]): boolean {
  for (let index = 0; index < regions.length; index++) {
    if (PinnedMemory.regionOf(given[index]) !== regions[index]) return false;
  }
  return true;
}
