import { runLater, runNow, running, type Steps } from "../../async/steps.js";
import { type Executable, isBuffer, type RunOptions, type Value } from "../../driver.js";
import { type BufferPool, type OrtBuffer, retained } from "./buffers.js";

/**
 * Makes a copy of an input in the order that a kernel wants, which depends only on its shape. The input's buffer keeps the
 * copy for as long as it is unchanged.
 */
export interface Preparation<How> {
  input: number;
  how: How;
}

/** Runs a session that takes prepared copies after its own inputs. */
export class Preparing implements Executable<OrtBuffer> {
  readonly #executable: Executable<OrtBuffer>;
  readonly #pool: BufferPool;
  readonly #preparations: readonly Preparation<Executable<OrtBuffer>>[];

  constructor(
    executable: Executable<OrtBuffer>,
    pool: BufferPool,
    preparations: readonly Preparation<Executable<OrtBuffer>>[],
  ) {
    this.#executable = executable;
    this.#pool = pool;
    this.#preparations = preparations;
  }

  run(inputs: readonly Value<OrtBuffer>[], options: RunOptions): Promise<Value<OrtBuffer>[]> {
    return runLater(this.#run(inputs, options));
  }

  runSync(inputs: readonly Value<OrtBuffer>[], options?: RunOptions): Value<OrtBuffer>[] {
    return runNow(this.#run(inputs, options));
  }

  free(): void {
    this.#executable.free();
    for (const { how } of this.#preparations) how.free();
  }

  *#run(given: readonly Value<OrtBuffer>[], options: RunOptions | undefined): Steps<Value<OrtBuffer>[]> {
    const copies: OrtBuffer[] = [];
    try {
      for (const { input, how } of this.#preparations) copies.push(yield* this.#copyOf(given[input] ?? null, how));
      return yield* running(this.#executable, [...given, ...copies], options);
    } finally {
      for (const copy of copies) this.#pool.free(copy);
    }
  }

  /** The caller must free it. */
  *#copyOf(source: Value<OrtBuffer>, how: Executable<OrtBuffer>): Steps<OrtBuffer> {
    if (isBuffer(source) && source.prepared) return retained(source.prepared);
    const [copy] = (yield* running(how, [source], {})) as [OrtBuffer];
    // Another run may have made one meanwhile.
    if (isBuffer(source)) source.prepared ??= retained(copy);
    return copy;
  }
}
