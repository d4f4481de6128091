import { LRUCache } from "lru-cache";
import { toChipmuxError } from "../../../common/errors.js";
import { type Spec, specOf } from "../../array/shape.js";
import type { Steps } from "../../async/steps.js";
import type { Kernel } from "../../driver.js";
import type { Pointer } from "./abi.js";
import { Cell } from "./cell.js";
import type { PjrtDevice } from "./client.js";
import { Launch } from "./launch.js";
import { FunctionWriter } from "./mlir.js";
import { Compilation, type Stream } from "./stream.js";

const MOST_HELPERS = 256;
const FAULT_CODE = specOf("int32", []);

/** Runs programs on cells, in the order of a stream. The results inherit every doubt about the operands. */
export class Runner {
  readonly #device: PjrtDevice;
  readonly #stream: Stream;
  readonly #helpers = new LRUCache<string, Kernel<Cell>>({ max: MOST_HELPERS, dispose: (kernel) => kernel.free() });
  /** The event for the end of the latest run. A device does them in order. */
  #latestRun?: Pointer;

  constructor(device: PjrtDevice, stream: Stream) {
    this.#device = device;
    this.#stream = stream;
  }

  /** @param endsInFaultCode The last of the results says whether the others mean anything, and is not given out. */
  kernel(text: string, results: readonly Spec[], endsInFaultCode = false): Kernel<Cell> {
    const { plugin } = this.#device;
    const compilation = new Compilation(text);
    let launch: Launch | undefined;
    const execute = (inputs: readonly Cell[], outputs: readonly Cell[]) => {
      try {
        launch ??= new Launch(this.#device, compilation.loaded, inputs.length, outputs.length, true);
        for (let index = 0; index < inputs.length; index++) launch.inputs[index] = (inputs[index] as Cell).buffer;
        plugin.call("LoadedExecutable_Execute", ...launch.fields);
        if (this.#latestRun) plugin.call("Event_Destroy", this.#latestRun);
        this.#latestRun = launch.completion[0];
        for (const [index, cell] of outputs.entries()) cell.settle(launch.outputs[index] as Pointer);
      } catch (error) {
        for (const cell of outputs) cell.settle(toChipmuxError(error));
      }
    };
    return {
      run: (inputs) => {
        const all = results.map((spec) => new Cell(plugin, spec));
        this.#stream.submit(() => execute(inputs, all), compilation);
        const [outputs, faultCode] = endsInFaultCode ? [all.slice(0, -1), all.at(-1)] : [all];
        this.#passOnDoubts(inputs, outputs, faultCode);
        return outputs;
      },
      free: () => this.#stream.submit(() => compilation.destroy()),
    };
  }

  /** Runs one of the driver's own small programs, which are kept by their text. */
  runHelper(text: string, operands: readonly Cell[], result: Spec): Cell {
    const kernel = this.#helpers.get(text) ?? this.kernel(text, [result]);
    this.#helpers.set(text, kernel);
    return kernel.run(operands)[0] as Cell;
  }

  free(cell: Cell): void {
    this.#stream.submit(() => cell.uses.release());
  }

  *finishRuns(): Steps<void> {
    const event = this.#latestRun;
    this.#latestRun = undefined;
    if (event) yield* this.#device.plugin.finish(event);
  }

  close(): void {
    this.#helpers.clear();
  }

  /** Several are merged on the device, so that a loop of any length leaves its result with one. */
  #passOnDoubts(inputs: readonly Cell[], outputs: readonly Cell[], faultCode: Cell | undefined): void {
    if (!faultCode && !inputs.some(({ doubt }) => doubt)) return;
    const made = faultCode ? [faultCode] : [];
    const [first, ...others] = new Set([...made, ...inputs.flatMap(({ doubt }) => doubt ?? [])]);
    let merged = first as Cell;
    for (const other of others) {
      merged = this.runHelper(LARGER_FAULT_CODE, [merged, other], FAULT_CODE);
      made.push(merged);
    }
    for (const cell of outputs) cell.doubtBy(merged);
    for (const cell of made) this.free(cell);
  }
}

function largerOfTwo(spec: Spec): string {
  const w = new FunctionWriter();
  return w.finish([w.op("maximum", [w.parameter(spec), w.parameter(spec)], spec)]);
}

const LARGER_FAULT_CODE = largerOfTwo(FAULT_CODE);
