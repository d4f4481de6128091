import { range } from "../../../common/collections.js";
import type { Step } from "../../async/steps.js";
import { STRUCTS } from "./api/abi.js";
import { addressOf, type Pointer, Struct } from "./api/struct.js";
import type { PjrtDevice } from "./device.js";

export interface LaunchOptions {
  wantsCompletion?: boolean;
  /** The inputs whose memory the program may reuse, if it asks to. Any other is copied first. */
  donated?: readonly number[];
}

/** The arguments of `LoadedExecutable_Execute`, made once and used for one call at a time. */
export class Launch {
  readonly inputs: BigUint64Array;
  readonly outputs: BigUint64Array;
  /** Receives the event for the end of the run, if that was asked for. */
  readonly completion: BigUint64Array;
  readonly execute: Step<void>;
  /** Keeps alive what its structure points at. */
  readonly memory: [lists: BigUint64Array, options: Struct];

  constructor(
    device: PjrtDevice,
    loaded: Pointer,
    inputCount: number,
    outputCount: number,
    { wantsCompletion, donated = [] }: LaunchOptions = {},
  ) {
    // Each list is reached through a list with one entry for each device.
    const lists = new BigUint64Array(2 + inputCount + outputCount + 1);
    const start = addressOf(lists);
    lists.set([start + 16n, start + 16n + 8n * BigInt(inputCount)]);
    this.inputs = lists.subarray(2, 2 + inputCount);
    this.outputs = lists.subarray(2 + inputCount, -1);
    this.completion = lists.subarray(-1);
    const kept = range(inputCount).filter((index) => !donated.includes(index));
    const options = Struct.of(STRUCTS.ExecuteOptions, {
      non_donatable_input_indices: BigInt64Array.from(kept, BigInt),
      num_non_donatable_input_indices: kept.length,
    });
    this.memory = [lists, options];
    this.execute = device.plugin.prepare("LoadedExecutable_Execute", {
      executable: loaded,
      options: addressOf(options),
      argument_lists: start,
      num_devices: 1,
      num_args: inputCount,
      output_lists: start + 8n,
      device_complete_events: wantsCompletion ? addressOf(this.completion) : 0,
      execute_device: device.handle,
    });
  }
}
