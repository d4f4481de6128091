import { isMainThread } from "node:worker_threads";
import { range } from "../../../common/collections.js";
import type { Step } from "../../async/steps.js";
import { FUNCTIONS, STRUCTS } from "./api/abi.js";
import type { Plugin } from "./api/plugin.js";
import { addressOf, type Pointer, Struct } from "./api/struct.js";
import type { PjrtDevice } from "./device.js";

const DESTROY = FUNCTIONS.Buffer_Destroy;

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
  readonly donated: readonly number[];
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
    const firstInput = 2;
    const firstOutput = firstInput + inputCount + DESTROY.words.buffer;
    const lists = new BigUint64Array(firstOutput + outputCount + 1);
    const start = addressOf(lists);
    lists.set([start + BigInt(8 * firstInput), start + BigInt(8 * firstOutput)]);
    this.inputs = lists.subarray(firstInput, firstInput + inputCount);
    this.outputs = lists.subarray(firstOutput, -1);
    this.completion = lists.subarray(-1);
    this.donated = donated;
    const kept = range(inputCount).filter((index) => !donated.includes(index));
    const options = Struct.of(STRUCTS.ExecuteOptions, {
      non_donatable_input_indices: BigInt64Array.from(kept, BigInt),
      num_non_donatable_input_indices: kept.length,
    });
    this.memory = [lists, options];
    const call = device.plugin.prepare("LoadedExecutable_Execute", {
      executable: loaded,
      options: addressOf(options),
      argument_lists: start,
      num_devices: 1,
      num_args: inputCount,
      output_lists: start + 8n,
      device_complete_events: wantsCompletion ? addressOf(this.completion) : 0,
      execute_device: device.handle,
    });
    this.execute = isMainThread
      ? call
      : owningOutputs(call, device.plugin, lists.subarray(firstInput + inputCount, -1));
  }
}

/**
 * A worker that is terminated during the call never sees the outputs, so their end is arranged beforehand. Each is made
 * the last field of a structure for `Buffer_Destroy`, whose size is then an earlier output, and so large enough.
 * @param words The outputs, after room for the header of the first.
 */
function owningOutputs(call: Step<void>, plugin: Plugin, words: BigUint64Array): Step<void> {
  const headerWords = DESTROY.words.buffer;
  const structures = range(words.length - headerWords).map((index) => words.subarray(index));
  const arrange = () => {
    words.fill(0n).fill(BigInt(DESTROY.size), 0, headerWords);
    const withdrawals = structures.map((structure) => plugin.atThreadEnd("Buffer_Destroy", structure));
    return {
      [Symbol.dispose]() {
        for (const withdraw of withdrawals) withdraw();
      },
    };
  };
  return {
    now() {
      using _ = arrange();
      call.now();
    },
    async later() {
      using _ = arrange();
      await call.later();
    },
  };
}
