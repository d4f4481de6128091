import { LRUCache } from "lru-cache";
import { deferred } from "../../../common/async.js";
import { orUndefined, toChipmuxError } from "../../../common/errors.js";
import { CallQueue } from "../../device/call-queue.js";
import type { Kernel, Tensors } from "../../driver.js";
import { TENSOR_DTYPES, type TypedArray } from "../../dtype.js";
import type { Graph } from "../../graph/node.js";
import { holding, Uses } from "../../lifetime.js";
import { newArray, requireHostMemory } from "../../memory.js";
import { type Spec, specOf } from "../../shape.js";
import type { Pointer } from "./abi.js";
import { HOST_USE, type PjrtDevice, Transfer } from "./client.js";
import type { Compiler } from "./compiler.js";
import { emitStableHlo } from "./emit.js";
import { Launch } from "./launch.js";
import { OFFSET, windowProgram, writeProgram } from "./ranges.js";
import { runLater, runNow, type Steps } from "./steps.js";
import { Compilation, Stream } from "./stream.js";

const MOST_RANGE_KERNELS = 256;
const MOST_TRANSFERS = 1024;

/** A buffer on the device, once the stream has got to it. An operation that fails passes its error on instead. */
interface Cell {
  content?: Pointer | Error;
  uses: Uses;
}

/** What the core holds. It is apart from its cell so that a finalizer can free that. */
interface Handle {
  spec: Spec;
  cell: Cell;
}

/** Tensors that stay on the device. An operation returns at once, and a failure shows when its result is read. */
export class PjrtTensors implements Tensors<Handle> {
  readonly dtypes = TENSOR_DTYPES;
  readonly #device: PjrtDevice;
  readonly #stream: Stream;
  readonly #cells = new Set<Cell>();
  readonly #collected = new FinalizationRegistry<Cell>((cell) => this.#release(cell));
  readonly #transfers = new LRUCache<string, Transfer>({ max: MOST_TRANSFERS });
  readonly #rangeKernels = new LRUCache<string, Kernel<Handle>>({
    max: MOST_RANGE_KERNELS,
    dispose: (kernel) => kernel.free(),
  });
  /** Each wait takes a thread. */
  readonly #waits = new CallQueue(1);
  /** The event for the end of the latest operation. A device runs them in order. */
  #latestRun?: Pointer;

  constructor(device: PjrtDevice, compiler: Compiler) {
    this.#device = device;
    this.#stream = new Stream(device.plugin, compiler);
  }

  upload(spec: Spec, data: TypedArray): Handle {
    const [buffer, event] = this.#device.upload(this.#transferOf(spec), data, HOST_USE.duringCall);
    this.#device.plugin.call("Event_Destroy", event);
    return this.#newHandle(spec, buffer);
  }

  download(handle: Handle): Promise<TypedArray> {
    return this.#whenReached([handle.cell.uses], () => this.#read(handle));
  }

  downloadSync(handle: Handle): TypedArray {
    this.#stream.drainNow();
    return runNow(this.#read(handle));
  }

  window(source: Handle, offset: number, spec: Spec): Handle {
    return this.#runAt(offset, windowProgram(source.spec, spec), [source], spec);
  }

  write(target: Handle, offset: number, source: Handle): Handle {
    const updated = this.#runAt(offset, writeProgram(target.spec, source.spec), [target, source], target.spec);
    this.free(target);
    return updated;
  }

  free(handle: Handle): void {
    this.#collected.unregister(handle);
    this.#release(handle.cell);
  }

  compile(graph: Graph): Kernel<Handle> {
    const results = graph.outputs.map(({ dtype, shape }) => specOf(dtype, shape));
    if (this.#device.isHost) for (const spec of results) requireHostMemory(spec);
    return this.#kernel(emitStableHlo(graph), results);
  }

  synchronize(): Promise<void> {
    return this.#whenReached([], () => this.#finishRuns());
  }

  /** @param onIdle Called once the plugin is no longer in use, which is at once unless something is being compiled. */
  close(onIdle: () => void): void {
    this.#rangeKernels.clear();
    for (const cell of this.#cells) this.#release(cell);
    const finish = () => {
      // Nobody is left to hear of a failure.
      orUndefined(() => runNow(this.#finishRuns()));
      onIdle();
    };
    if (this.#stream.draining) void this.#stream.draining.then(finish);
    else finish();
  }

  *#finishRuns(): Steps<void> {
    const event = this.#latestRun;
    this.#latestRun = undefined;
    if (event) yield* this.#device.plugin.finish(event);
  }

  *#read({ spec, cell }: Handle): Steps<TypedArray> {
    const buffer = bufferOf(cell);
    const data = newArray(spec);
    yield* this.#device.download(buffer, this.#transferOf(spec), data);
    return data;
  }

  /** Runs `steps` off the event loop once every earlier operation has been issued, and keeps `held` until then. */
  #whenReached<T>(held: readonly Uses[], steps: () => Steps<T>): Promise<T> {
    return holding(held, async () => {
      const reached = deferred();
      this.#stream.submit(reached.resolve);
      await reached.promise;
      return this.#waits.submit(() => runLater(steps()));
    });
  }

  #kernel(text: string, results: readonly Spec[]): Kernel<Handle> {
    const { plugin } = this.#device;
    const compilation = new Compilation(text);
    let launch: Launch | undefined;
    const execute = (inputs: readonly Cell[], outputs: readonly Cell[]) => {
      try {
        launch ??= new Launch(
          this.#device,
          bufferOf({ content: compilation.outcome }),
          inputs.length,
          outputs.length,
          true,
        );
        for (let index = 0; index < inputs.length; index++) launch.inputs[index] = bufferOf(inputs[index] as Cell);
        plugin.call("LoadedExecutable_Execute", ...launch.fields);
        if (this.#latestRun) plugin.call("Event_Destroy", this.#latestRun);
        this.#latestRun = launch.completion[0];
        for (const [index, cell] of outputs.entries()) cell.content = launch.outputs[index];
      } catch (error) {
        for (const cell of outputs) cell.content = toChipmuxError(error);
      }
    };
    return {
      run: (inputs) => {
        const outputs = results.map((spec) => this.#newHandle(spec));
        const [from, to] = [inputs, outputs].map((handles) => handles.map(({ cell }) => cell)) as [Cell[], Cell[]];
        this.#stream.submit(() => execute(from, to), compilation);
        return outputs;
      },
      free: () =>
        this.#stream.submit(() => {
          if (typeof compilation.outcome === "bigint") plugin.call("LoadedExecutable_Destroy", compilation.outcome);
        }),
    };
  }

  /** The offset is an operand, so that one program serves every row of a matrix. */
  #runAt(offset: number, text: string, operands: Handle[], result: Spec): Handle {
    const kernel = this.#rangeKernels.get(text) ?? this.#kernel(text, [result]);
    this.#rangeKernels.set(text, kernel);
    const start = this.upload(OFFSET, BigInt64Array.of(BigInt(offset)));
    const [output] = kernel.run([...operands, start]);
    this.free(start);
    return output as Handle;
  }

  #newHandle(spec: Spec, content?: Pointer): Handle {
    const cell = newCell(this.#device, content);
    const handle = { spec, cell };
    this.#cells.add(cell);
    this.#collected.register(handle, cell, handle);
    return handle;
  }

  #release(cell: Cell): void {
    if (this.#cells.delete(cell)) this.#stream.submit(() => cell.uses.release());
  }

  #transferOf(spec: Spec): Transfer {
    const transfer = this.#transfers.get(spec.key) ?? new Transfer(spec);
    this.#transfers.set(spec.key, transfer);
    return transfer;
  }
}

function newCell({ plugin }: PjrtDevice, content: Pointer | undefined): Cell {
  const cell: Cell = {
    content,
    uses: new Uses(() => typeof cell.content === "bigint" && plugin.call("Buffer_Destroy", cell.content)),
  };
  return cell;
}

function bufferOf({ content }: Pick<Cell, "content">): Pointer {
  if (typeof content === "bigint") return content;
  throw content;
}
