import { range } from "../../../common/collections.js";
import type { TypedArray } from "../../array/dtype.js";
import { newArray } from "../../array/memory.js";
import type { HostArray } from "../../array/values.js";
import { retaining } from "../../async/lifetime.js";
import { inBothForms, runLater, runNow, type Steps } from "../../async/steps.js";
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
import { failuresOf } from "./completion.js";
import { HOST_USE } from "./device.js";
import { moveTo } from "./helpers.js";
import { Launch } from "./launch.js";
import { type Shardings, sameSharding } from "./mesh/sharding.js";
import { Program, type Programs } from "./program.js";
import type { Runnable, Runner } from "./runner.js";
import { lazily } from "./stream.js";
import type { Transfer } from "./transfer.js";

/** What a program takes and gives. */
export interface Ports {
  inputs: readonly Transfer[];
  outputs: readonly Transfer[];
  endsInFaultCode?: boolean;
  state?: readonly Succession[];
  /** How each input is sharded if it comes from the host, where the program leaves that open. */
  fromHost?: Shardings;
}

/** The host's side of one run. */
interface HostMemory {
  /** For each input. One that has none is in the launch already. */
  sources: readonly (Field | undefined)[];
  /** For each output. One that has none stays on the device. */
  targets: readonly (Field | undefined)[];
  /** One of `HOST_USE`. */
  use: number;
  /** The cells whose buffers are in the launch. */
  fed: readonly Cell[];
}

/** What a run has started, and must see to the end even if it fails. */
interface Pending {
  waits: Steps<void>[];
  /** For the buffers that were made only for this run. They are called after the waits. */
  destroyers: (() => void)[];
}

/** A program on a device or a mesh, from a graph or from a model's file. A run cannot be stopped once it has started. */
export class PjrtExecutable implements Executable<Cell> {
  readonly #runner: Runner;
  readonly #runnable: Runnable;
  readonly #ports: Ports;
  readonly #allOutputs: readonly number[];
  /** Every array is in the layout that cells have. */
  readonly #takesCells: boolean;

  /** @param programs Come with one of their uses. */
  constructor(runner: Runner, programs: Programs, ports: Ports) {
    const { inputs, outputs, endsInFaultCode, state } = ports;
    this.#runner = runner;
    this.#runnable = { programs, results: outputs.map(({ spec }) => spec), endsInFaultCode, state };
    this.#ports = ports;
    this.#allOutputs = range(outputs.length - (endsInFaultCode ? 1 : 0));
    this.#takesCells = [...inputs, ...outputs].every(({ layout }) => !layout);
  }

  run(inputs: readonly Value<Cell>[], options: RunOptions): Promise<Value<Cell>[]> {
    return retaining([this.#runnable.programs.uses], () => runLater(this.#runToEnd(inputs, options)));
  }

  runSync(inputs: readonly Value<Cell>[], options?: RunOptions): Value<Cell>[] {
    if (!options && this.#takesCells) return this.#runner.enqueue(this.#runnable, inputs as Cell[]);
    return runNow(this.#runToEnd(inputs, options ?? {}));
  }

  async prepare(): Promise<void> {
    const { programs } = this.#runnable;
    // On a mesh, a graph's program depends on how its inputs turn out to be sharded.
    if (!(programs instanceof Program)) return;
    await runLater(this.#runner.stream.catchUp(programs));
    // It throws the compiler's error.
    void programs.loaded;
  }

  /** There must be one program, and that must be ready. */
  bind(inputs: readonly PinnedArgument[], outputs: readonly PinnedArgument[]): Binding {
    const launch = this.#newLaunch(this.#runnable.programs as Program);
    const addressesOf = (side: readonly PinnedArgument[]) => side.map(({ block }) => block.address);
    const use = this.#runner.group.client.isHost ? HOST_USE.forBufferLife : HOST_USE.untilTransferred;
    const memory = { sources: addressesOf(inputs), targets: addressesOf(outputs), use, fed: [] };
    return { ...inBothForms(() => this.#execute(launch, memory, [])), free() {} };
  }

  free(): void {
    this.#runner.free(this.#runnable.programs);
  }

  #newLaunch(program: Program, donated?: readonly number[]): Launch {
    const { inputs, outputs } = this.#ports;
    return new Launch(this.#runner.group, program, inputs.length, outputs.length, { donated });
  }

  *#runToEnd(inputs: readonly Value<Cell>[], options: RunOptions): Steps<Value<Cell>[]> {
    const { stream } = this.#runner;
    const shardingOf = (input: Value<Cell>, index: number) =>
      isBuffer(input) ? input.sharding : this.#ports.fromHost?.[index];
    const choose = () => this.#runnable.programs.programFor(inputs.map(shardingOf));
    if (inputs.some(isBuffer) || !choose().isReady) yield* stream.catchUp(lazily(() => [choose()]));
    const program = choose();

    // An export has shardings of its own, whatever those of the caller's tensors.
    const wanted = program.shardings?.inputs;
    const fitting = inputs.map((input, index) =>
      wanted && isBuffer(input) && !sameSharding(input.sharding, wanted[index])
        ? this.#runner.runHelper(moveTo(wanted[index]), [input])
        : input,
    );
    const moved = fitting.filter((input, index) => input !== inputs[index]) as Cell[];
    try {
      if (moved.length > 0) yield* stream.catchUp();
      return yield* this.#runProgram(program, fitting, options);
    } finally {
      for (const cell of moved) this.#runner.free(cell);
    }
  }

  *#runProgram(program: Program, inputs: readonly Value<Cell>[], options: RunOptions): Steps<Value<Cell>[]> {
    const { endsInFaultCode, state = [] } = this.#runnable;
    const { toHost, outputs: wanted = this.#allOutputs, donated = state.map(({ input }) => input) } = options;
    const ports = this.#ports;
    const launch = this.#newLaunch(
      program,
      donated.filter((index) => !(inputs[index] as Cell).isShared),
    );
    const sources = yield* this.#feed(launch, inputs);

    // An output in a layout of the program's own becomes a cell by way of the host.
    const targets = ports.outputs.map(({ spec, layout }, index) =>
      index === this.#allOutputs.length || ((toHost || layout) && wanted.includes(index)) ? newArray(spec) : undefined,
    );
    const cells: Cell[] = [];
    try {
      yield* this.#execute(
        launch,
        { sources, targets, use: HOST_USE.untilTransferred, fed: inputs.filter(isBuffer) },
        cells,
      );
      if (endsInFaultCode) throwIfFault(targets.at(-1)?.[0] as number);
      return wanted.map((index) => {
        const [{ spec }, data] = [ports.outputs[index] as Transfer, targets[index]];
        if (data && toHost) return { data, dtype: spec.dtype, shape: spec.shape };
        if (data) cells[index] = this.#runner.upload(spec, data, program.shardings?.outputs[index]);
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
      else launch.setInput(index, yield* this.#runner.buffersOf(input));
    }
    return sources;
  }

  /**
   * Whatever fails, it ends only once the plugin is done with the host's memory, and leaves no event.
   * @param cells Receives the outputs that stay on the device, even if they have failed.
   */
  *#execute(launch: Launch, memory: HostMemory, cells: Cell[]): Steps<void> {
    const pending: Pending = { waits: [], destroyers: [] };
    const errors: unknown[] = [];
    try {
      this.#startUploads(launch, memory, pending);
      const run = yield* launch.start(memory.fed);
      if (run) pending.waits.push(run.finish());
      this.#takeOutputs(launch, memory, cells, pending);
      this.#startDownloads(launch, memory, run !== undefined, pending);
    } catch (error) {
      errors.push(error);
    }
    errors.push(...(yield* failuresOf(pending.waits)));
    for (const destroy of pending.destroyers) destroy();
    if (errors.length > 0) throw errors[0];
  }

  #startUploads(launch: Launch, { sources, use }: HostMemory, { waits, destroyers }: Pending): void {
    const { group } = this.#runner;
    const { plugin } = group;
    for (const [index, transfer] of this.#ports.inputs.entries()) {
      const source = sources[index];
      if (source === undefined) continue;
      group.upload(transfer, source, use, launch.program.shardings?.inputs[index], ([buffer, event], position) => {
        launch.setInputOn(position, index, buffer);
        destroyers.push(plugin.owe("Buffer_Destroy", { buffer }));
        // For memory that is shared, the event comes only when the buffer is destroyed.
        if (use === HOST_USE.forBufferLife) plugin.call("Event_Destroy", { event });
        else waits.push(plugin.finish(event));
      });
    }
  }

  /** Gives every output an owner before anything else can fail: a cell, or a destroyer if it goes to the host. */
  #takeOutputs(launch: Launch, { targets }: HostMemory, cells: Cell[], { destroyers }: Pending): void {
    const { plugin } = this.#runner.group;
    for (const [index, { spec }] of this.#ports.outputs.entries()) {
      const buffers = launch.output(index);
      if (targets[index] === undefined)
        cells[index] = new Cell(plugin, spec).settle(buffers, launch.program.shardings?.outputs[index]);
      else for (const buffer of buffers) destroyers.push(plugin.owe("Buffer_Destroy", { buffer }));
    }
  }

  /** @param isRunAwaited Otherwise an output that stays on the device has to be waited for by itself. */
  #startDownloads(launch: Launch, { targets }: HostMemory, isRunAwaited: boolean, { waits }: Pending): void {
    const { group } = this.#runner;
    for (const [index, transfer] of this.#ports.outputs.entries()) {
      const [buffers, target] = [launch.output(index), targets[index]];
      if (target !== undefined)
        waits.push(group.download(buffers, transfer, target, launch.program.shardings?.outputs[index]));
      else if (!isRunAwaited) waits.push(group.first.untilReady(buffers[0] as Pointer));
    }
  }
}
