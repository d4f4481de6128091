import { orUndefined } from "../../../common/errors.js";
import { TENSOR_DTYPES, type TypedArray } from "../../array/dtype.js";
import { requireHostMemory } from "../../array/memory.js";
import { type Spec, specOf } from "../../array/shape.js";
import { CallQueue } from "../../async/call-queue.js";
import { holding, type Uses } from "../../async/lifetime.js";
import { runLater, runNow, type Steps } from "../../async/steps.js";
import type { Executable, Tensors } from "../../driver.js";
import type { Graph, Node } from "../../graph/node.js";
import { withFaultCode } from "../../graph/requirements.js";
import { successionsOf, withGuardedState } from "../../graph/state.js";
import type { Cell } from "./cell.js";
import type { Compiler } from "./compiler.js";
import { PjrtExecutable } from "./executable.js";
import { type Helper, OFFSET, WRITE, windowOf } from "./helpers.js";
import type { Runner } from "./runner.js";
import { emitStableHlo } from "./stablehlo/emit.js";
import type { Stream } from "./stream.js";
import { Transfer } from "./transfer.js";

/** Tensors that stay on the device. An operation returns at once, and a failure shows when its result is read. */
export class PjrtTensors implements Tensors<Cell> {
  readonly dtypes = TENSOR_DTYPES;
  readonly slicesAtOperands = true;
  readonly #runner: Runner;
  readonly #stream: Stream;
  readonly #compiler: Compiler;
  /** Each wait takes a thread. */
  readonly #waits = new CallQueue(1);

  constructor(runner: Runner, compiler: Compiler) {
    this.#runner = runner;
    this.#stream = runner.stream;
    this.#compiler = compiler;
  }

  upload(spec: Spec, data: TypedArray): Cell {
    return this.#runner.upload(spec, data);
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
    const isForCpu = this.#runner.device.client.isHost;
    if (isForCpu) for (const output of outputs) requireHostMemory(output);
    const transferOf = ({ dtype, shape }: Node) => Transfer.of(specOf(dtype, shape));
    return new PjrtExecutable(this.#runner, this.#compiler.programOf(emitStableHlo(checked ?? graph, { isForCpu })), {
      inputs: inputs.map(transferOf),
      outputs: outputs.map(transferOf),
      endsInFaultCode: checked !== undefined,
      state: successionsOf(graph),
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
      onIdle();
    };
    if (this.#stream.draining) void this.#stream.draining.then(finish);
    else finish();
  }

  #replace(old: Cell, next: Cell): void {
    this.#stream.submit(() => next.fallBackOn(old, this.#runner.missedWrites));
    this.free(old);
  }

  /** Runs `steps` off the event loop once every earlier operation has been issued, and keeps `held` until then. */
  #whenReached<T>(held: readonly Uses[], steps: () => Steps<T>): Promise<T> {
    return holding(held, async () => {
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
