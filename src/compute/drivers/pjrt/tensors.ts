import { LRUCache } from "lru-cache";
import { deferred } from "../../../common/async.js";
import { orUndefined } from "../../../common/errors.js";
import { TENSOR_DTYPES, type TypedArray } from "../../array/dtype.js";
import { newArray, requireHostMemory } from "../../array/memory.js";
import { type Spec, specOf } from "../../array/shape.js";
import { CallQueue } from "../../async/call-queue.js";
import { holding, type Uses } from "../../async/lifetime.js";
import { runLater, runNow, type Steps } from "../../async/steps.js";
import type { Kernel, Tensors } from "../../driver.js";
import type { Graph } from "../../graph/node.js";
import { throwIfFault, withFaultCode } from "../../graph/requirements.js";
import { MissedWrites } from "../missed-writes.js";
import { Cell } from "./cell.js";
import { HOST_USE, type PjrtDevice, Transfer } from "./client.js";
import type { Compiler } from "./compiler.js";
import { emitStableHlo } from "./emit.js";
import { OFFSET, windowProgram, writeProgram } from "./ranges.js";
import { Runner } from "./runner.js";
import { Stream } from "./stream.js";

const MOST_TRANSFERS = 1024;

/** Tensors that stay on the device. An operation returns at once, and a failure shows when its result is read. */
export class PjrtTensors implements Tensors<Cell> {
  readonly dtypes = TENSOR_DTYPES;
  readonly #device: PjrtDevice;
  readonly #stream: Stream;
  readonly #runner: Runner;
  readonly #missedWrites = new MissedWrites<Cell>();
  readonly #transfers = new LRUCache<string, Transfer>({ max: MOST_TRANSFERS });
  /** Each wait takes a thread. */
  readonly #waits = new CallQueue(1);

  constructor(device: PjrtDevice, compiler: Compiler) {
    this.#device = device;
    this.#stream = new Stream(device.plugin, compiler);
    this.#runner = new Runner(device, this.#stream);
  }

  upload(spec: Spec, data: TypedArray): Cell {
    const { plugin } = this.#device;
    const [buffer, event] = this.#device.upload(this.#transferOf(spec), data, HOST_USE.duringCall);
    plugin.call("Event_Destroy", event);
    return new Cell(plugin, spec).settle(buffer);
  }

  download(cell: Cell): Promise<TypedArray> {
    return this.#whenReached([cell.uses], () => this.#read(cell));
  }

  downloadSync(cell: Cell): TypedArray {
    this.#stream.drainNow();
    return runNow(this.#read(cell));
  }

  window(source: Cell, offset: number, spec: Spec): Cell {
    return this.#runAt(offset, windowProgram(source.spec, spec), [source], spec);
  }

  write(target: Cell, offset: number, source: Cell): Cell {
    this.#dispelDoubtNow(source);
    const updated = this.#runAt(offset, writeProgram(target.spec, source.spec), [target, source], target.spec);
    this.#replace(target, updated);
    return updated;
  }

  supersede(old: Cell, next: Cell): void {
    this.#dispelDoubtNow(next);
    this.#replace(old, next);
  }

  free(cell: Cell): void {
    this.#runner.free(cell);
  }

  compile(graph: Graph): Kernel<Cell> {
    const checked = withFaultCode(graph, { checksDivisors: true });
    const results = (checked ?? graph).outputs.map(({ dtype, shape }) => specOf(dtype, shape));
    if (this.#device.isHost) for (const spec of results) requireHostMemory(spec);
    return this.#runner.kernel(emitStableHlo(checked ?? graph), results, checked !== undefined);
  }

  synchronize(): Promise<void> {
    return this.#whenReached([], () => this.#runner.finishRuns());
  }

  /** @param onIdle Called once the plugin is no longer in use, which is at once unless something is being compiled. */
  close(onIdle: () => void): void {
    this.#runner.close();
    const finish = () => {
      // Nobody is left to hear of a failure.
      orUndefined(() => runNow(this.#runner.finishRuns()));
      onIdle();
    };
    if (this.#stream.draining) void this.#stream.draining.then(finish);
    else finish();
  }

  *#read(cell: Cell): Steps<TypedArray> {
    try {
      const { spec, buffer } = cell;
      yield* this.#dispelDoubt(cell);
      const data = newArray(spec);
      yield* this.#device.download(buffer, this.#transferOf(spec), data);
      return data;
    } catch (error) {
      this.#missedWrites.reported(error);
      throw error;
    }
  }

  *#dispelDoubt({ doubt }: Cell): Steps<void> {
    if (!doubt) return;
    throwIfFault((yield* this.#read(doubt))[0] as number);
    doubt.isCleared = true;
  }

  /** Elements that mean nothing must not take the place of some that do, and only waiting tells. */
  #dispelDoubtNow(cell: Cell): void {
    if (!cell.doubt) return;
    this.#stream.drainNow();
    runNow(this.#dispelDoubt(cell));
  }

  #replace(old: Cell, next: Cell): void {
    this.#stream.submit(() => next.fallBackOn(old, this.#missedWrites));
    this.free(old);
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

  /** The offset is an operand, so that one program serves every row of a matrix. */
  #runAt(offset: number, text: string, operands: Cell[], result: Spec): Cell {
    const start = this.upload(OFFSET, BigInt64Array.of(BigInt(offset)));
    const output = this.#runner.runHelper(text, [...operands, start], result);
    this.free(start);
    return output;
  }

  #transferOf(spec: Spec): Transfer {
    const transfer = this.#transfers.get(spec.key) ?? new Transfer(spec);
    this.#transfers.set(spec.key, transfer);
    return transfer;
  }
}
