import { isMainThread } from "node:worker_threads";
import { range } from "../../../common/collections.js";
import type { Step, Steps } from "../../async/steps.js";
import { FUNCTIONS, STRUCTS } from "./api/abi.js";
import type { Plugin } from "./api/plugin.js";
import { addressOf, type Pointer, Struct } from "./api/struct.js";
import type { Cell } from "./cell.js";
import { Completion } from "./completion.js";
import type { DeviceGroup } from "./group.js";
import type { Program } from "./program.js";

const DESTROY = FUNCTIONS.Buffer_Destroy;

export interface LaunchSettings {
  wantsCompletion?: boolean;
  /** The inputs whose memory the program may reuse, if it asks to. Any other is copied first. */
  donated?: readonly number[];
}

/** The arguments of `LoadedExecutable_Execute`, made once and used for one call at a time. */
export class Launch {
  readonly program: Program;
  readonly donated: readonly number[];
  /** Only here to keep alive the memory that the call's structure points at. */
  readonly memory: [lists: BigUint64Array, options: Struct];
  readonly #group: DeviceGroup;
  /** A list for each device. */
  readonly #inputs: BigUint64Array[];
  readonly #outputs: BigUint64Array[];
  readonly #events?: BigUint64Array;
  readonly #execute: Step<void>;

  constructor(
    group: DeviceGroup,
    program: Program,
    inputCount: number,
    outputCount: number,
    { wantsCompletion, donated = [] }: LaunchSettings = {},
  ) {
    const { devices, first, plugin, isPartitioned } = group;
    const count = devices.length;
    // The lists of inputs and outputs are reached through two lists with an entry for each device.
    const firstInput = 2 * count;
    const endOfInputs = firstInput + count * inputCount;
    const firstOutput = endOfInputs + DESTROY.words.buffer;
    const lists = new BigUint64Array(firstOutput + count * outputCount + count);
    const start = addressOf(lists);
    const listsAt = (offset: number, length: number) =>
      devices.map((_, at) => lists.subarray(offset + at * length, offset + (at + 1) * length));
    this.#inputs = listsAt(firstInput, inputCount);
    this.#outputs = listsAt(firstOutput, outputCount);
    lists.set([...this.#inputs, ...this.#outputs].map(({ byteOffset }) => start + BigInt(byteOffset)));
    this.#events = wantsCompletion || isPartitioned ? lists.subarray(-count) : undefined;
    this.#group = group;
    this.program = program;
    this.donated = donated;
    const kept = range(inputCount).filter((index) => !donated.includes(index));
    const options = Struct.of(STRUCTS.ExecuteOptions, {
      non_donatable_input_indices: BigInt64Array.from(kept, BigInt),
      num_non_donatable_input_indices: kept.length,
    });
    this.memory = [lists, options];
    const call = plugin.prepare("LoadedExecutable_Execute", {
      executable: program.loaded,
      options: addressOf(options),
      argument_lists: start,
      num_devices: count,
      num_args: inputCount,
      output_lists: start + BigInt(8 * count),
      device_complete_events: this.#events ?? 0,
      execute_device: isPartitioned ? 0 : first.handle,
    });
    this.#execute = isMainThread ? call : owningOutputs(call, plugin, lists.subarray(endOfInputs, -count));
  }

  setInput(index: number, buffers: readonly Pointer[]): void {
    for (let at = 0; at < buffers.length; at++) this.setInputOn(at, index, buffers[at] as Pointer);
  }

  setInputOn(position: number, index: number, buffer: Pointer): void {
    (this.#inputs[position] as BigUint64Array)[index] = buffer;
  }

  output(index: number): Pointer[] {
    return this.#outputs.map((list) => list[index] as Pointer);
  }

  /**
   * A mesh must have waited for its turn. Gives a completion if one was asked for, and always on a mesh.
   * @param cells Those whose buffers are among the inputs.
   */
  startNow(cells: readonly Cell[]): Completion | undefined {
    const { plugin, turns } = this.#group;
    if (turns) for (const cell of cells) cell.requireSound();
    this.#execute.now();
    const completion = this.#events && new Completion(plugin, [...this.#events]);
    turns?.take(completion as Completion);
    return completion;
  }

  /** A mesh waits for its turn, and then starts on this thread, so that no other run can come between. */
  *start(cells: readonly Cell[]): Steps<Completion | undefined> {
    const { turns } = this.#group;
    if (!turns) return void (yield this.#execute);
    while (!turns.isReady) yield* turns.prepare();
    return this.startNow(cells);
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
