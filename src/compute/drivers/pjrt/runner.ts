import { LRUCache } from "lru-cache";
import { toChipmuxError } from "../../../common/errors.js";
import type { TypedArray } from "../../array/dtype.js";
import { newArray } from "../../array/memory.js";
import { type Spec, specOf } from "../../array/shape.js";
import { runNow, type Steps } from "../../async/steps.js";
import * as g from "../../graph/build.js";
import { type Graph, graphOf, type Node } from "../../graph/node.js";
import { throwIfFault } from "../../graph/requirements.js";
import { type Succession, successionsOf } from "../../graph/state.js";
import { MissedWrites } from "../missed-writes.js";
import type { Pointer } from "./api/struct.js";
import { Cell } from "./cell.js";
import type { Compiler } from "./compiler.js";
import type { Completion } from "./completion.js";
import { HOST_USE } from "./device.js";
import type { DeviceGroup } from "./group.js";
import { type Helper, LARGER, moveTo } from "./helpers.js";
import { Launch } from "./launch.js";
import { type Sharding, sameSharding } from "./mesh/sharding.js";
import { type FixedShardings, Variants } from "./mesh/variants.js";
import { Program, type Programs } from "./program.js";
import { emitStableHlo } from "./stablehlo/emit.js";
import { lazily, type Prerequisite, type Stream } from "./stream.js";
import { Transfer } from "./transfer.js";

const MOST_HELPERS = 256;

/** All that a device or a mesh needs in order to run a graph or a model. Each run is an operation. */
export interface Runnable {
  readonly programs: Programs;
  readonly results: readonly Spec[];
  /** The last result is a fault code, which says whether the others are valid. It is not given out. */
  readonly endsInFaultCode?: boolean;
  readonly state?: readonly Succession[];
  /** Made at the first run, and again if other inputs are donated or it takes another program. */
  launch?: Launch;
}

/**
 * Makes and reads the cells of a device or a mesh, in the order of its stream. Results inherit every doubt about
 * operands.
 */
export class Runner {
  readonly group: DeviceGroup;
  readonly stream: Stream;
  readonly missedWrites = new MissedWrites<Cell>();
  readonly #compiler: Compiler;
  readonly #helpers = new LRUCache<string, Runnable>({
    max: MOST_HELPERS,
    dispose: ({ programs }) => this.free(programs),
  });
  /** A device does its runs in order, so waiting for this one waits for all. */
  #latestRun?: Completion;

  constructor(group: DeviceGroup, compiler: Compiler) {
    this.group = group;
    this.stream = group.stream;
    this.#compiler = compiler;
  }

  /** The caller gets one of their `uses`. */
  compile(graph: Graph, { isForCpu = false, fixed }: { isForCpu?: boolean; fixed?: FixedShardings }): Programs {
    return this.group.isPartitioned
      ? new Variants(this.#compiler, graph, isForCpu, fixed)
      : this.#compiler.programOf(emitStableHlo(graph, { isForCpu }));
  }

  upload(spec: Spec, data: TypedArray, sharding?: Sharding): Cell {
    const { plugin } = this.group;
    const buffers: Pointer[] = [];
    try {
      this.group.upload(Transfer.of(spec), data, HOST_USE.duringCall, sharding, ([buffer, event], position) => {
        buffers[position] = buffer;
        plugin.call("Event_Destroy", { event });
      });
    } catch (error) {
      for (const buffer of buffers.filter(Boolean)) plugin.call("Buffer_Destroy", { buffer });
      throw error;
    }
    return new Cell(plugin, spec).settle(buffers, sharding);
  }

  /** Returns at once. A failure shows when a result is read. */
  enqueue(runnable: Runnable, inputs: readonly Cell[]): Cell[] {
    if (runnable.state) for (const input of inputs) this.dispelDoubtNow(input);
    const all = runnable.results.map((spec) => new Cell(this.group.plugin, spec));
    this.stream.submit(() => this.#issue(runnable, inputs, all), this.#prerequisiteOf(runnable, inputs));
    const [outputs, faultCode] = runnable.endsInFaultCode ? [all.slice(0, -1), all.at(-1)] : [all];
    this.#passOnDoubts(inputs, outputs, faultCode);
    for (const { output } of runnable.state ?? []) outputs[output]?.doubtBy(outputs[output].doubt, true);
    return outputs;
  }

  runHelper(helper: Helper, operands: readonly Cell[]): Cell {
    return this.enqueue(this.#runnableOf(helper, operands), operands)[0] as Cell;
  }

  /** Gives a cell that nothing has used yet the sharding of `model`. Usually it has that already, and nothing runs. */
  shardLike(cell: Cell, model: Cell): void {
    const moveIfNeeded = () =>
      sameSharding(cell.sharding, model.sharding) || cell.hasFailed || model.hasFailed
        ? undefined
        : this.#runnableOf(moveTo(model.sharding), [cell]);
    const move = () => {
      const runnable = moveIfNeeded();
      if (!runnable) return;
      const moved = new Cell(this.group.plugin, cell.spec);
      this.#issue(runnable, [cell], [moved]);
      cell.takeBackFrom(moved);
      moved.uses.release();
    };
    const needs = lazily(() => {
      const runnable = moveIfNeeded();
      return runnable ? [this.#prerequisiteOf(runnable, [cell])] : [];
    });
    this.stream.submit(move, needs);
  }

  /** The stream must have reached the cell. Throws unless its elements are the right ones. */
  *buffersOf(cell: Cell): Steps<readonly Pointer[]> {
    try {
      const { buffers } = cell;
      yield* this.dispelDoubt(cell);
      return buffers;
    } catch (error) {
      this.missedWrites.reported(error);
      throw error;
    }
  }

  *read(cell: Cell): Steps<TypedArray> {
    const buffers = yield* this.buffersOf(cell);
    const data = newArray(cell.spec);
    yield* this.group.download(buffers, Transfer.of(cell.spec), data, cell.sharding);
    return data;
  }

  *dispelDoubt({ doubt }: Cell): Steps<void> {
    if (!doubt) return;
    const faultCode = (yield* this.read(doubt))[0] as number;
    doubt.isCleared = faultCode === 0;
    doubt.isReported = faultCode !== 0;
    throwIfFault(faultCode);
  }

  /** Blocks until the cell's fault code is known, so that invalid elements never replace valid ones. */
  dispelDoubtNow(cell: Cell): void {
    if (!cell.doubt) return;
    this.stream.drainNow();
    runNow(this.dispelDoubt(cell));
  }

  /** Frees it after the operations that use it. */
  free({ uses }: Cell | Programs): void {
    this.stream.submit(() => uses.release());
  }

  *finishRuns(): Steps<void> {
    const run = this.#latestRun;
    this.#latestRun = undefined;
    if (run) yield* run.finish();
  }

  close(): void {
    this.#helpers.clear();
  }

  #prerequisiteOf({ programs }: Runnable, inputs: readonly Cell[]): Prerequisite {
    const { turns } = this.group;
    if (!turns && programs instanceof Program) return programs;
    return lazily(() => [programFor(programs, inputs), turns]);
  }

  #issue(runnable: Runnable, inputs: readonly Cell[], outputs: readonly Cell[]): void {
    try {
      const launch = this.#launchOf(runnable, inputs);
      for (let index = 0; index < inputs.length; index++) launch.setInput(index, (inputs[index] as Cell).buffers);
      const run = launch.startNow(inputs);
      this.#latestRun?.uses.release();
      this.#latestRun = run;
      const { shardings } = launch.program;
      for (const [index, cell] of outputs.entries()) cell.settle(launch.output(index), shardings?.outputs[index]);
    } catch (error) {
      for (const cell of outputs) cell.settle(toChipmuxError(error));
    }
  }

  #launchOf(runnable: Runnable, inputs: readonly Cell[]): Launch {
    const { programs, results, state } = runnable;
    const program = programFor(programs, inputs);
    const launch = runnable.launch?.program === program ? runnable.launch : undefined;
    if (launch && !state) return launch;
    // A run on a failed input would fail too, and take the donated elements with it.
    const replaced = inputs.some(({ hasFailed }) => hasFailed) ? [] : (state ?? []).map(({ input }) => input);
    const donated = replaced.filter((index) => !inputs[index]?.isShared);
    if (launch?.donated.join() === donated.join()) return launch;
    const options = { wantsCompletion: true, donated };
    runnable.launch = new Launch(this.group, program, inputs.length, results.length, options);
    return runnable.launch;
  }

  #runnableOf(helper: Helper, operands: readonly Cell[]): Runnable {
    const key = `${helper.name} ${operands.map(({ spec }) => spec.key)}`;
    const runnable = this.#helpers.get(key) ?? this.#compileHelper(helper, operands);
    this.#helpers.set(key, runnable);
    return runnable;
  }

  #compileHelper({ compute, isInPlace, fixed }: Helper, operands: readonly Cell[]): Runnable {
    const inputs = operands.map(({ spec }) => g.input(spec.dtype, spec.shape));
    const result = compute(...inputs);
    const graph = { ...graphOf([result]), inputs, state: isInPlace && new Map([[inputs[0] as Node, 0]]) };
    const results = [specOf(result.dtype, result.shape)];
    return { programs: this.compile(graph, { fixed }), results, state: successionsOf(graph) };
  }

  /** Several fault codes are merged on the device, so that a result has only one, however long the loop that made it. */
  #passOnDoubts(inputs: readonly Cell[], outputs: readonly Cell[], faultCode: Cell | undefined): void {
    if (!faultCode && !inputs.some(({ doubt }) => doubt)) return;
    const made = faultCode ? [faultCode] : [];
    const [first, ...others] = new Set([...made, ...inputs.flatMap(({ doubt }) => doubt ?? [])]);
    let merged = first as Cell;
    for (const other of others) {
      merged = this.runHelper(LARGER, [merged, other]);
      made.push(merged);
    }
    for (const cell of outputs) cell.doubtBy(merged);
    for (const cell of made) this.free(cell);
  }
}

/** The stream must have reached the cells. */
function programFor(programs: Programs, inputs: readonly Cell[]): Program {
  return programs instanceof Program ? programs : programs.programFor(inputs.map(({ sharding }) => sharding));
}
