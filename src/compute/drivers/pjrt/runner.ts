import { LRUCache } from "lru-cache";
import { toChipmuxError } from "../../../common/errors.js";
import type { TypedArray } from "../../array/dtype.js";
import { newArray } from "../../array/memory.js";
import { type Spec, specOf } from "../../array/shape.js";
import { runNow, type Steps } from "../../async/steps.js";
import * as g from "../../graph/build.js";
import { graphOf, type Node } from "../../graph/node.js";
import { throwIfFault } from "../../graph/requirements.js";
import { type Succession, successionsOf } from "../../graph/state.js";
import { MissedWrites } from "../missed-writes.js";
import type { Pointer } from "./api/struct.js";
import { Cell } from "./cell.js";
import type { Compiler } from "./compiler.js";
import { HOST_USE, type PjrtDevice } from "./device.js";
import { type Helper, LARGER } from "./helpers.js";
import { Launch } from "./launch.js";
import type { Program } from "./program.js";
import { emitStableHlo } from "./stablehlo/emit.js";
import type { Stream } from "./stream.js";
import { Transfer } from "./transfer.js";

const MOST_HELPERS = 256;

/** A program as one device runs it. */
export interface Operation {
  readonly program: Program;
  readonly results: readonly Spec[];
  /** The last of the results says whether the others mean anything, and is not given out. */
  readonly endsInFaultCode?: boolean;
  readonly state?: readonly Succession[];
  /** Made at the first run, and again if other inputs are donated. */
  launch?: Launch;
}

/** Makes and reads one device's cells, in the order of its client's stream. Results inherit every doubt about operands. */
export class Runner {
  readonly device: PjrtDevice;
  readonly stream: Stream;
  readonly missedWrites = new MissedWrites<Cell>();
  readonly #compiler: Compiler;
  readonly #helpers = new LRUCache<string, Operation>({
    max: MOST_HELPERS,
    dispose: ({ program }) => this.free(program),
  });
  /** The event for the end of the latest run. A device does them in order. */
  #latestRun?: Pointer;

  constructor(device: PjrtDevice, compiler: Compiler) {
    this.device = device;
    this.stream = device.client.stream;
    this.#compiler = compiler;
  }

  upload(spec: Spec, data: TypedArray): Cell {
    const { plugin } = this.device;
    const [buffer, event] = this.device.upload(Transfer.of(spec), data, HOST_USE.duringCall);
    plugin.call("Event_Destroy", { event });
    return new Cell(plugin, spec).settle(buffer);
  }

  /** Returns at once. A failure shows when a result is read. */
  enqueue(operation: Operation, inputs: readonly Cell[]): Cell[] {
    if (operation.state) for (const input of inputs) this.dispelDoubtNow(input);
    const all = operation.results.map((spec) => new Cell(this.device.plugin, spec));
    this.stream.submit(() => this.#issue(operation, inputs, all), operation.program);
    const [outputs, faultCode] = operation.endsInFaultCode ? [all.slice(0, -1), all.at(-1)] : [all];
    this.#passOnDoubts(inputs, outputs, faultCode);
    for (const { output } of operation.state ?? []) outputs[output]?.doubtBy(outputs[output].doubt, true);
    return outputs;
  }

  runHelper(helper: Helper, operands: readonly Cell[]): Cell {
    const key = `${helper.name} ${operands.map(({ spec }) => spec.key)}`;
    const operation = this.#helpers.get(key) ?? this.#compileHelper(helper, operands);
    this.#helpers.set(key, operation);
    return this.enqueue(operation, operands)[0] as Cell;
  }

  /** The stream must have reached the cell. Throws unless its elements are the right ones. */
  *bufferOf(cell: Cell): Steps<Pointer> {
    try {
      const { buffer } = cell;
      yield* this.dispelDoubt(cell);
      return buffer;
    } catch (error) {
      this.missedWrites.reported(error);
      throw error;
    }
  }

  *read(cell: Cell): Steps<TypedArray> {
    const buffer = yield* this.bufferOf(cell);
    const data = newArray(cell.spec);
    yield* this.device.download(buffer, Transfer.of(cell.spec), data);
    return data;
  }

  *dispelDoubt({ doubt }: Cell): Steps<void> {
    if (!doubt) return;
    const faultCode = (yield* this.read(doubt))[0] as number;
    doubt.isCleared = faultCode === 0;
    doubt.isReported = faultCode !== 0;
    throwIfFault(faultCode);
  }

  /** Elements that mean nothing must not take the place of some that do, and only waiting tells. */
  dispelDoubtNow(cell: Cell): void {
    if (!cell.doubt) return;
    this.stream.drainNow();
    runNow(this.dispelDoubt(cell));
  }

  /** After the operations that use it. */
  free({ uses }: Cell | Program): void {
    this.stream.submit(() => uses.release());
  }

  *finishRuns(): Steps<void> {
    const event = this.#latestRun;
    this.#latestRun = undefined;
    if (event) yield* this.device.plugin.finish(event);
  }

  close(): void {
    this.#helpers.clear();
  }

  #issue(operation: Operation, inputs: readonly Cell[], outputs: readonly Cell[]): void {
    const { device } = this;
    try {
      const launch = this.#launchOf(operation, inputs);
      for (let index = 0; index < inputs.length; index++) launch.inputs[index] = (inputs[index] as Cell).buffer;
      launch.execute.now();
      if (this.#latestRun) device.plugin.call("Event_Destroy", { event: this.#latestRun });
      this.#latestRun = launch.completion[0];
      for (const [index, cell] of outputs.entries()) cell.settle(launch.outputs[index] as Pointer);
    } catch (error) {
      for (const cell of outputs) cell.settle(toChipmuxError(error));
    }
  }

  #launchOf(operation: Operation, inputs: readonly Cell[]): Launch {
    const { program, results, state, launch } = operation;
    if (launch && !state) return launch;
    // A run on a failed input would fail too, and take the donated elements with it.
    const replaced = inputs.some(({ hasFailed }) => hasFailed) ? [] : (state ?? []).map(({ input }) => input);
    const donated = replaced.filter((index) => !inputs[index]?.isShared);
    if (launch?.donated.join() === donated.join()) return launch;
    const options = { wantsCompletion: true, donated };
    operation.launch = new Launch(this.device, program.loaded, inputs.length, results.length, options);
    return operation.launch;
  }

  #compileHelper({ compute, isInPlace }: Helper, operands: readonly Cell[]): Operation {
    const inputs = operands.map(({ spec }) => g.input(spec.dtype, spec.shape));
    const result = compute(...inputs);
    const graph = { ...graphOf([result]), inputs, state: isInPlace && new Map([[inputs[0] as Node, 0]]) };
    const program = this.#compiler.programOf(emitStableHlo(graph));
    return { program, results: [specOf(result.dtype, result.shape)], state: successionsOf(graph) };
  }

  /** Several are merged on the device, so that a loop of any length leaves its result with one. */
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
