import { koffi, type NativeFunction } from "../../../host/native.js";
import { newArray } from "../../array/memory.js";
import type { Spec } from "../../array/shape.js";
import type { ModelValue, ValueInfo } from "../../array/values.js";
import type { Ort, Pointer } from "./api.js";
import { Owned } from "./owned.js";
import { encodeNames } from "./session.js";
import { type PendingCopy, readValue, wrapValue } from "./values.js";

/** One run of a session on plain arrays. */
export interface Call {
  /** It takes the session, the options of the run, and then `args`. */
  run: NativeFunction;
  args: unknown[];
  /** Keeps the memory beneath the OrtValues from being collected. */
  inputs: ModelValue[];
  /** Turns the outputs into JavaScript values, all but for the copies that it returns. */
  collect(): [ModelValue[], PendingCopy[]];
  owned: Owned;
}

/** Prepares the calls of one session. */
export class Calls {
  readonly #ort: Ort;
  readonly #session: Pointer;
  readonly #feedable: readonly ValueInfo[];
  readonly #outputs: readonly ValueInfo[];
  readonly #feedableNames: BigUint64Array;
  readonly #outputNames: BigUint64Array;

  constructor(ort: Ort, session: Pointer, feedable: readonly ValueInfo[], outputs: readonly ValueInfo[]) {
    this.#ort = ort;
    this.#session = session;
    this.#feedable = feedable;
    this.#outputs = outputs;
    this.#feedableNames = encodeNames(feedable.map(({ name }) => name));
    this.#outputNames = encodeNames(outputs.map(({ name }) => name));
  }

  /** @param outputSpecs Lets the outputs be written straight into new arrays. */
  prepare(inputs: ModelValue[], outputSpecs: readonly Spec[] | undefined): Call {
    const owned = new Owned(this.#ort);
    try {
      const feeds = inputs.map((value, index) =>
        value ? wrapValue(this.#ort, value, (this.#feedable[index] as ValueInfo).dtype, owned) : 0n,
      );
      if (outputSpecs) return this.#intoArrays(inputs, feeds, outputSpecs, owned);
      const binding = owned.add(this.#ort.get(this.#ort.api.CreateIoBinding, this.#session), "ReleaseIoBinding");
      this.#bind(binding, feeds);
      const collect = () => this.#readBound(binding, owned);
      return { run: this.#ort.api.RunWithBinding, args: [binding], inputs, collect, owned };
    } catch (error) {
      owned.release();
      throw error;
    }
  }

  #intoArrays(inputs: ModelValue[], feeds: Pointer[], specs: readonly Spec[], owned: Owned): Call {
    const ort = this.#ort;
    const isSparse = feeds.includes(0n);
    const names = isSparse ? this.#feedableNames.filter((_, index) => feeds[index]) : this.#feedableNames;
    const given = pointerArray(isSparse ? feeds.filter(Boolean) : feeds);
    const arrays = specs.map((spec) => ({ data: newArray(spec), dtype: spec.dtype, shape: spec.shape }));
    const fetches = pointerArray(arrays.map((array) => wrapValue(ort, array, array.dtype, owned)));
    const args = [names, given, given.length, this.#outputNames, fetches.length, fetches];
    return { run: ort.api.Run, args, inputs, collect: () => [arrays, []], owned };
  }

  /** An output that the runtime makes in a binding has an owner even while the run is under way. */
  #bind(binding: Pointer, feeds: readonly Pointer[]): void {
    const ort = this.#ort;
    for (const [index, feed] of feeds.entries()) {
      if (feed) ort.check(ort.api.BindInput(binding, this.#feedable[index]?.name, feed));
    }
    for (const { name } of this.#outputs) ort.check(ort.api.BindOutputToDevice(binding, name, ort.cpuMemory));
  }

  #readBound(binding: Pointer, owned: Owned): [ModelValue[], PendingCopy[]] {
    const ort = this.#ort;
    const list = pointerArray([0n]);
    const count = ort.count(ort.api.GetBoundOutputValues, binding, ort.allocator, list);
    const values: Pointer[] = koffi().decode(list[0], "void *", count);
    for (const value of values) if (value) owned.add(value);
    ort.check(ort.api.AllocatorFree(ort.allocator, list[0]));
    const copies: PendingCopy[] = [];
    return [values.map((value) => readValue(ort, value, owned, copies)), copies];
  }
}

/** It comes from Node's pool, which is much faster than a small buffer of its own. */
function pointerArray(pointers: readonly Pointer[]): BigUint64Array {
  const { buffer, byteOffset } = Buffer.allocUnsafe(8 * pointers.length);
  const array = new BigUint64Array(buffer, byteOffset, pointers.length);
  array.set(pointers);
  return array;
}
