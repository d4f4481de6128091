import { inBothForms, running, type Steps } from "../../async/steps.js";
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

/** Feeds a session the prepared copies that it takes after its own inputs. */
export function preparing(
  executable: Executable<OrtBuffer>,
  pool: BufferPool,
  preparations: readonly Preparation<Executable<OrtBuffer>>[],
): Executable<OrtBuffer> {
  function* runWithCopies(given: readonly Value<OrtBuffer>[], options?: RunOptions): Steps<Value<OrtBuffer>[]> {
    const copies: OrtBuffer[] = [];
    try {
      for (const { input, how } of preparations) copies.push(yield* preparedCopy(given[input] ?? null, how));
      return yield* running(executable, [...given, ...copies], options);
    } finally {
      for (const copy of copies) pool.free(copy);
    }
  }
  return {
    ...inBothForms(runWithCopies),
    free() {
      executable.free();
      for (const { how } of preparations) how.free();
    },
  };
}

/** The caller must free it. */
function* preparedCopy(source: Value<OrtBuffer>, how: Executable<OrtBuffer>): Steps<OrtBuffer> {
  if (isBuffer(source) && source.prepared) return retained(source.prepared);
  const [copy] = (yield* running(how, [source], {})) as [OrtBuffer];
  // Another run may have made one meanwhile.
  if (isBuffer(source)) source.prepared ??= retained(copy);
  return copy;
}
