import { orUndefined } from "../../../common/errors.js";
import { TENSOR_DTYPES, type TypedArray } from "../../array/dtype.js";
import { requireHostMemory } from "../../array/memory.js";
import { type Shape, type Spec, specOf } from "../../array/shape.js";
import { CallQueue } from "../../async/call-queue.js";
import { retaining, type Uses } from "../../async/lifetime.js";
import { runLater, runNow, type Steps } from "../../async/steps.js";
import type { Executable, Shards, Tensors } from "../../driver.js";
import type { Graph, Node } from "../../graph/node.js";
import { withFaultCode } from "../../graph/requirements.js";
import { successionsOf, withGuardedState } from "../../graph/state.js";
import type { Cell } from "./cell.js";
import { PjrtExecutable } from "./executable.js";
import { type Helper, moveTo, OFFSET, WRITE, windowOf } from "./helpers.js";
import { type Sharding, splitAlong } from "./mesh/sharding.js";
import type { Splitting } from "./mesh/splitting.js";
import type { Runner } from "./runner.js";
import type { Stream } from "./stream.js";
import { Transfer } from "./transfer.js";

/** Tensors that stay on the device. An operation returns at once, and a failure shows when its result is read. */
export class PjrtTensors implements Tensors<Cell>, Shards<Cell> {
  readonly dtypes = TENSOR_DTYPES;
  readonly slicesAtOperands = true;
  readonly #runner: Runner;
  readonly #stream: Stream;
  readonly #splitting: Splitting;
  /** Each wait takes a thread. */
  readonly #waits = new CallQueue(1);

  /** @param splitting For a model on a mesh, whose weights are all that it uploads. */
  constructor(runner: Runner, splitting: Splitting = {}) {
    this.#runner = runner;
    this.#stream = runner.stream;
    this.#splitting = splitting;
  }

  upload(spec: Spec, data: TypedArray): Cell {
    return this.#runner.upload(spec, data, this.#shardingBy("weights", spec.shape));
  }

  uploadAlong(spec: Spec, data: TypedArray, axis: number): Cell {
    return this.#runner.upload(spec, data, this.#along(axis, spec.shape));
  }

  copyAlong(cell: Cell, axis: number | undefined): Cell {
    return this.#runner.runHelper(moveTo(this.#along(axis, cell.spec.shape)), [cell]);
  }

  partsOf(cell: Cell): readonly number[] {
    this.#stream.drainNow();
    cell.requireSound();
    return cell.sharding?.parts ?? cell.spec.shape.map(() => 1);
  }

  download(cell: Cell): Promise<TypedArray> {
    return this.#whenReached([cell.uses], () => this.#runner.read(cell));
  }

  downloadSync(cell: Cell): TypedArray {
    this.#stream.drainNow();
    return runNow(this.#runner.read(cell));
  }

  window(source: Cell, offset: number, spec: Spec): Cell {
    return this.#runAt(offset, windowOf(spec), [source]);
  }

  write(target: Cell, offset: number, source: Cell): Cell {
    const updated = this.#runAt(offset, WRITE, [target, source]);
    this.#replace(target, updated);
    return updated;
  }

  supersede(old: Cell, next: Cell): void {
    if (!next.isGuarded) this.#runner.dispelDoubtNow(next);
    if (this.#runner.group.isPartitioned) this.#runner.shardLike(next, old);
    this.#replace(old, next);
  }

  retain(cell: Cell): void {
    cell.uses.retain();
  }

  free(cell: Cell): void {
    this.#runner.free(cell);
  }

  compile(graph: Graph): Executable<Cell> {
    const checked = withFaultCode(withGuardedState(graph, { guardsWholes: true }), { checksDivisors: true });
    const { inputs, outputs } = checked ?? graph;
    const isForCpu = this.#runner.group.client.isHost;
    if (isForCpu) for (const output of outputs) requireHostMemory(output);
    const transferOf = ({ dtype, shape }: Node) => Transfer.of(specOf(dtype, shape));
    return new PjrtExecutable(this.#runner, this.#runner.compile(checked ?? graph, { isForCpu }), {
      inputs: inputs.map(transferOf),
      outputs: outputs.map(transferOf),
      endsInFaultCode: checked !== undefined,
      state: successionsOf(graph),
      fromHost: inputs.map(({ shape }) => this.#shardingBy("inputs", shape)),
    });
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
      this.#runner.group.turns?.forgetEndedRuns();
      onIdle();
    };
    if (this.#stream.draining) void this.#stream.draining.then(finish);
    else finish();
  }

  #along(axis: number | undefined, shape: Shape): Sharding | undefined {
    return splitAlong(axis, shape.length, this.#runner.group.devices.length);
  }

  #shardingBy(rule: keyof Splitting, shape: Shape): Sharding | undefined {
    if (shape.includes(0)) return undefined;
    return this.#along(this.#splitting[rule]?.(shape, this.#runner.group.devices.length), shape);
  }

  #replace(old: Cell, next: Cell): void {
    this.#stream.submit(() => next.fallBackOn(old, this.#runner.missedWrites));
    this.free(old);
  }

  /** Runs `steps` off the event loop once every earlier operation has been issued, and keeps `held` until then. */
  #whenReached<T>(held: readonly Uses[], steps: () => Steps<T>): Promise<T> {
    return retaining(held, async () => {
      await runLater(this.#stream.catchUp());
      return this.#waits.submit(() => runLater(steps()));
    });
  }

  /** The offset is an operand, so that one program serves every row of a matrix. */
  #runAt(offset: number, helper: Helper, operands: Cell[]): Cell {
    const start = this.upload(OFFSET, BigInt64Array.of(BigInt(offset)));
    try {
      return this.#runner.runHelper(helper, [...operands, start]);
    } finally {
      this.free(start);
    }
  }
}
