import { range } from "../../../common/collections.js";
import type { TypedArray } from "../../array/dtype.js";
import { newArray } from "../../array/memory.js";
import type { HostArray } from "../../array/values.js";
import { holding } from "../../async/lifetime.js";
import { runLater, runNow, type Steps } from "../../async/steps.js";
import {
  type Binding,
  type Executable,
  isBuffer,
  type PinnedArgument,
  type RunOptions,
  type Value,
} from "../../driver.js";
import { throwIfFault } from "../../graph/requirements.js";
import type { Succession } from "../../graph/state.js";
import type { Field, Pointer } from "./api/struct.js";
import { Cell } from "./cell.js";
import { HOST_USE } from "./device.js";
import { Launch } from "./launch.js";
import type { Program } from "./program.js";
import type { Operation, Runner } from "./runner.js";
import type { Transfer } from "./transfer.js";

/** What a program takes and gives. */
export interface Ports {
  inputs: readonly Transfer[];
  outputs: readonly Transfer[];
  endsInFaultCode?: boolean;
  state?: readonly Succession[];
}

/** The host's side of one run. An input that has none is in the launch already, and such an output stays on the device. */
interface HostMemory {
  sources: readonly (Field | undefined)[];
  targets: readonly (Field | undefined)[];
  use: number;
}

/** A program on one device, from a graph or from a model's file. A run cannot be stopped once it has started. */
export class PjrtExecutable implements Executable<Cell> {
  readonly #runner: Runner;
  readonly #operation: Operation;
  readonly #ports: Ports;
  readonly #allOutputs: readonly number[];
  /** Every array is in the layout that cells have. */
  readonly #takesCells: boolean;

  /** @param program Comes with one of its uses. */
  constructor(runner: Runner, program: Program, ports: Ports) {
    const { inputs, outputs, endsInFaultCode, state } = ports;
    this.#runner = runner;
    this.#operation = { program, results: outputs.map(({ spec }) => spec), endsInFaultCode, state };
    this.#ports = ports;
    this.#allOutputs = range(outputs.length - (endsInFaultCode ? 1 : 0));
    this.#takesCells = [...inputs, ...outputs].every(({ layout }) => !layout);
  }

  run(inputs: readonly Value<Cell>[], options: RunOptions): Promise<Value<Cell>[]> {
    return holding([this.#operation.program.uses], () => runLater(this.#runToEnd(inputs, options)));
  }

  runSync(inputs: readonly Value<Cell>[], options?: RunOptions): Value<Cell>[] {
    if (!options && this.#takesCells) return this.#runner.enqueue(this.#operation, inputs as Cell[]);
    return runNow(this.#runToEnd(inputs, options ?? {}));
  }

  async prepare(): Promise<void> {
    const { program } = this.#operation;
    await runLater(this.#runner.stream.catchUp(program));
    // It throws the compiler's error.
    void program.loaded;
  }

  /** The program must be ready. */
  bind(inputs: readonly PinnedArgument[], outputs: readonly PinnedArgument[]): Binding {
    const launch = this.#newLaunch();
    const addressesOf = (side: readonly PinnedArgument[]) => side.map(({ block }) => block.address);
    const use = this.#runner.device.client.isHost ? HOST_USE.forBufferLife : HOST_USE.untilTransferred;
    const memory = { sources: addressesOf(inputs), targets: addressesOf(outputs), use };
    return {
      run: () => runLater(this.#execute(launch, memory, [])),
      runSync: () => runNow(this.#execute(launch, memory, [])),
      free() {},
    };
  }

  free(): void {
    this.#runner.free(this.#operation.program);
  }

  #newLaunch(donated?: readonly number[]): Launch {
    const { inputs, outputs } = this.#ports;
    return new Launch(this.#runner.device, this.#operation.program.loaded, inputs.length, outputs.length, { donated });
  }

  *#runToEnd(inputs: readonly Value<Cell>[], options: RunOptions): Steps<Value<Cell>[]> {
    const { program, endsInFaultCode, state = [] } = this.#operation;
    const { toHost, outputs: wanted = this.#allOutputs, donated = state.map(({ input }) => input) } = options;
    const ports = this.#ports;
    if (!program.isReady || inputs.some(isBuffer)) yield* this.#runner.stream.catchUp(program);
    const launch = this.#newLaunch(donated?.filter((index) => !(inputs[index] as Cell).isShared));
    const sources = yield* this.#feed(launch, inputs);

    // An output in a layout of the program's own becomes a cell by way of the host.
    const targets = ports.outputs.map(({ spec, layout }, index) =>
      index === this.#allOutputs.length || ((toHost || layout) && wanted.includes(index)) ? newArray(spec) : undefined,
    );
    const cells: Cell[] = [];
    try {
      yield* this.#execute(launch, { sources, targets, use: HOST_USE.untilTransferred }, cells);
      if (endsInFaultCode) throwIfFault(targets.at(-1)?.[0] as number);
      return wanted.map((index) => {
        const [{ spec }, data] = [ports.outputs[index] as Transfer, targets[index]];
        if (data && toHost) return { data, dtype: spec.dtype, shape: spec.shape };
        if (data) cells[index] = this.#runner.upload(spec, data);
        cells[index]?.uses.retain();
        return cells[index] as Cell;
      });
    } catch (error) {
      for (const { input, output } of state)
        if (cells[output] && launch.donated.includes(input)) (inputs[input] as Cell).takeBackFrom(cells[output]);
      throw error;
    } finally {
      for (const cell of cells) cell?.uses.release();
    }
  }

  /** Puts the buffers of cells into the launch, and gives the elements of every other input. */
  *#feed(launch: Launch, inputs: readonly Value<Cell>[]): Steps<(TypedArray | undefined)[]> {
    const sources: (TypedArray | undefined)[] = [];
    for (const [index, input] of inputs.entries()) {
      if (!isBuffer(input)) sources[index] = (input as HostArray).data;
      else if (this.#ports.inputs[index]?.layout) sources[index] = yield* this.#runner.read(input);
      else launch.inputs[index] = yield* this.#runner.bufferOf(input);
    }
    return sources;
  }

  /**
   * Whatever fails, it ends only once the plugin is done with the host's memory, and leaves no event.
   * @param cells Receives the outputs that stay on the device, even if they have failed.
   */
  *#execute(launch: Launch, { sources, targets, use }: HostMemory, cells: Cell[]): Steps<void> {
    const { device } = this.#runner;
    const { plugin } = device;
    const { inputs, outputs } = this.#ports;
    const waits: Steps<void>[] = [];
    const destroyers: (() => void)[] = [];
    const errors: unknown[] = [];
    try {
      for (let index = 0; index < inputs.length; index++) {
        const source = sources[index];
        if (source === undefined) continue;
        const [buffer, event] = device.upload(inputs[index] as Transfer, source, use);
        launch.inputs[index] = buffer;
        destroyers.push(plugin.owe("Buffer_Destroy", { buffer }));
        // For memory that is shared, the event comes only when the buffer is destroyed.
        if (use === HOST_USE.forBufferLife) plugin.call("Event_Destroy", { event });
        else waits.push(plugin.finish(event));
      }
      yield launch.execute;
      for (let index = 0; index < outputs.length; index++) {
        const buffer = launch.outputs[index] as Pointer;
        if (targets[index] === undefined)
          cells[index] = new Cell(plugin, (outputs[index] as Transfer).spec).settle(buffer);
        else destroyers.push(plugin.owe("Buffer_Destroy", { buffer }));
      }
      for (let index = 0; index < outputs.length; index++) {
        const [buffer, target] = [launch.outputs[index] as Pointer, targets[index]];
        waits.push(
          target === undefined
            ? device.untilReady(buffer)
            : device.download(buffer, outputs[index] as Transfer, target),
        );
      }
    } catch (error) {
      errors.push(error);
    }
    for (const wait of waits) {
      try {
        yield* wait;
      } catch (error) {
        errors.push(error);
      }
    }
    for (const destroy of destroyers) destroy();
    if (errors.length > 0) throw errors[0];
  }
}
