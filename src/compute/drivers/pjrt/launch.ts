import { addressOf, type Field, type Pointer, STRUCT_SIZES, Struct } from "./abi.js";
import type { PjrtDevice } from "./client.js";

/** The arguments of `LoadedExecutable_Execute`, made once and used for one call at a time. */
export class Launch {
  readonly inputs: BigUint64Array;
  readonly outputs: BigUint64Array;
  /** Receives the event for the end of the run, if that was asked for. */
  readonly completion: BigUint64Array;
  readonly fields: Field[];
  /** Keeps alive what `fields` point at. */
  readonly memory: [lists: BigUint64Array, options: Struct];

  constructor(device: PjrtDevice, loaded: Pointer, inputCount: number, outputCount: number, wantsCompletion = false) {
    // Each list is reached through a list with one entry for each device.
    const lists = new BigUint64Array(2 + inputCount + outputCount + 1);
    const start = addressOf(lists);
    lists.set([start + 16n, start + 16n + 8n * BigInt(inputCount)]);
    this.inputs = lists.subarray(2, 2 + inputCount);
    this.outputs = lists.subarray(2 + inputCount, -1);
    this.completion = lists.subarray(-1);
    // A program may ask to reuse an input's memory, which here belongs to the caller.
    const undonatable = BigInt64Array.from(this.inputs, (_, index) => BigInt(index));
    const options = new Struct(STRUCT_SIZES.ExecuteOptions, [0, 0, 0, 0, 0, undonatable, inputCount]);
    this.memory = [lists, options];
    this.fields = [
      loaded,
      addressOf(options),
      start,
      1,
      inputCount,
      start + 8n,
      wantsCompletion ? addressOf(this.completion) : 0,
      device.handle,
    ];
  }
}
