import { runLater, runNow, running, type Steps } from "../../async/steps.js";
import { type Executable, isBuffer, type RunOptions, type Value } from "../../driver.js";
import { type Block, type Blocks, retained } from "./blocks.js";

/**
 * Makes a copy of an input in the order that a kernel wants, which depends only on its shape. The input's block keeps the
 * copy for as long as it is unchanged.
 */
export interface Preparation<How> {
  input: number;
  how: How;
}

/** Runs a session that takes prepared copies after its own inputs. */
export class Preparing implements Executable<Block> {
  readonly #executable: Executable<Block>;
  readonly #blocks: Blocks;
  readonly #preparations: readonly Preparation<Executable<Block>>[];

  constructor(executable: Executable<Block>, blocks: Blocks, preparations: readonly Preparation<Executable<Block>>[]) {
    this.#executable = executable;
    this.#blocks = blocks;
    this.#preparations = preparations;
  }

  run(inputs: readonly Value<Block>[], options: RunOptions): Promise<Value<Block>[]> {
    return runLater(this.#run(inputs, options));
  }

  runSync(inputs: readonly Value<Block>[], options?: RunOptions): Value<Block>[] {
    return runNow(this.#run(inputs, options));
  }

  free(): void {
    this.#executable.free();
    for (const { how } of this.#preparations) how.free();
  }

  *#run(given: readonly Value<Block>[], options: RunOptions | undefined): Steps<Value<Block>[]> {
    const copies: Block[] = [];
    try {
      for (const { input, how } of this.#preparations) copies.push(yield* this.#copyOf(given[input] ?? null, how));
      return yield* running(this.#executable, [...given, ...copies], options);
    } finally {
      for (const copy of copies) this.#blocks.free(copy);
    }
  }

  /** The caller must free it. */
  *#copyOf(source: Value<Block>, how: Executable<Block>): Steps<Block> {
    if (isBuffer(source) && source.prepared) return retained(source.prepared);
    const [copy] = (yield* running(how, [source], {})) as [Block];
    // Another run may have made one meanwhile.
    if (isBuffer(source)) source.prepared ??= retained(copy);
    return copy;
  }
}
