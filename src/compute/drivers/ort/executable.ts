import { range } from "../../../common/collections.js";
import { ChipmuxError, orUndefined } from "../../../common/errors.js";
import { koffi, libc, type NativeFunction, offThread } from "../../../host/native.js";
import { adviceBeforeFilling, MADVISE } from "../../../host/pages.js";
import type { DType } from "../../array/dtype.js";
import { newHostArray } from "../../array/memory.js";
import type { Spec } from "../../array/shape.js";
import { runLater, runNow, type Steps, step } from "../../async/steps.js";
import { type Executable, isBuffer, type RunOptions, type Value } from "../../driver.js";
import type { Ort, Pointer, Status } from "./api.js";
import { type Block, type Blocks, isUnshared, retained } from "./blocks.js";
import type { InPlaceGroup } from "./in-place.js";
import { Owned } from "./owned.js";
import { encodeNames, runOffThread } from "./session.js";
import { MEMCPY, type PendingCopy, readValue, specOfValue, wrapValue } from "./values.js";

/** Below this, a copy takes less time than the hop to another thread. */
const LARGE_COPY_BYTES = 256 * 1024;
/** From here on, the target spans a huge page or more. */
const HUGE_COPY_BYTES = 4 * 1024 * 1024;

export interface Session {
  handle: Pointer;
  /** Those that a run is given, and then those of `fixedInputs`. */
  inputs: readonly { name: string; dtype?: DType }[];
  fixedInputs?: readonly Block[];
  outputs: readonly { name: string }[];
  /** If they are known before a run, it can write straight into memory of ours. */
  outputSpecs?: readonly Spec[];
  inPlace?: readonly InPlaceGroup[];
  close(): void;
}

export interface SessionRunOptions extends RunOptions {
  /** The blocks that some outputs are written into, by those outputs' positions. Each gets another holder. */
  into?: Map<number, Block>;
}

/** A session, made from a graph or from a model's file. */
export class OrtExecutable implements Executable<Block> {
  protected readonly ort: Ort;
  protected readonly session: Session;
  readonly #blocks: Blocks;
  readonly #inputNames: BigUint64Array;
  readonly #outputNames: BigUint64Array;
  readonly #allOutputs: readonly number[];
  /** For the runs that have no options, which never overlap. */
  readonly #feeds: BigUint64Array;
  readonly #fetches: BigUint64Array;
  /** The outputs that lie in the session's memory. */
  readonly #adopted = new Set<Block>();
  /** Dropped if a run shows that a model declares a wrong shape. */
  #outputSpecs?: readonly Spec[];

  constructor(ort: Ort, blocks: Blocks, session: Session) {
    const { inputs, fixedInputs = [], outputs } = session;
    this.ort = ort;
    this.session = session;
    this.#blocks = blocks;
    this.#inputNames = encodeNames(inputs.map(({ name }) => name));
    this.#outputNames = encodeNames(outputs.map(({ name }) => name));
    this.#allOutputs = range(outputs.length);
    this.#feeds = new BigUint64Array(inputs.length);
    this.#feeds.set(
      fixedInputs.map(({ value }) => value),
      inputs.length - fixedInputs.length,
    );
    this.#fetches = new BigUint64Array(outputs.length);
    this.#outputSpecs = session.outputSpecs;
  }

  run(inputs: readonly Value<Block>[], options: SessionRunOptions): Promise<Value<Block>[]> {
    return runLater(this.#call(inputs, options));
  }

  runSync(inputs: readonly Value<Block>[], options?: SessionRunOptions): Value<Block>[] {
    const specs = this.#outputSpecs;
    return specs && !options ? this.#runOnBlocks(inputs as Block[], specs) : runNow(this.#call(inputs, options ?? {}));
  }

  free(): void {
    for (const block of this.session.fixedInputs ?? []) this.#blocks.free(block);
    // With no room to move one, the session's memory just lasts as long as it does.
    for (const block of this.#adopted) orUndefined(() => this.#blocks.moveOut(block));
    this.session.close();
  }

  /** The path of every eager operator, which allocates as little as it can. */
  #runOnBlocks(inputs: readonly Block[], specs: readonly Spec[]): Block[] {
    const feeds = this.#feeds;
    const fetches = this.#fetches;
    for (let index = 0; index < inputs.length; index++) feeds[index] = (inputs[index] as Block).value;
    const outputs = specs.map((spec, index) => {
      const block = this.#blocks.take(spec);
      fetches[index] = block.value;
      return block;
    });
    const status = this.ort.api.Run(
      this.session.handle,
      null,
      this.#inputNames,
      feeds,
      feeds.length,
      this.#outputNames,
      specs.length,
      fetches,
    );
    if (!status) return outputs;
    for (const block of outputs) this.#blocks.free(block);
    throw this.ort.errorOf(status);
  }

  *#call(inputs: readonly Value<Block>[], options: SessionRunOptions): Steps<Value<Block>[]> {
    const owned = new Owned(this.ort);
    const outputs: Value<Block>[] = [];
    const specs = this.#outputSpecs;
    const read = inputs.filter(isBuffer);
    const wanted = options.outputs ?? this.#allOutputs;
    const inherited = this.#inheritedBlocks(inputs, wanted, options);
    for (const block of (options.into ?? inherited)?.values() ?? []) this.#blocks.forgetPrepared(block);
    for (const block of read) block.runs++;
    try {
      const feeds = [...inputs, ...(this.session.fixedInputs ?? [])].map((input, index) => {
        if (isBuffer(input)) return input.value;
        return input ? wrapValue(this.ort, input, this.session.inputs[index]?.dtype as DType, owned) : 0n;
      });
      const call = { feeds, wanted, inherited: options.into ?? inherited, options, owned, outputs };
      yield* specs ? this.#intoOurMemory(call, specs) : this.#intoItsMemory(call);
      return outputs;
    } catch (error) {
      for (const output of outputs) if (isBuffer(output)) this.#blocks.free(output);
      if (!(error instanceof ChipmuxError) || error.code !== "SHAPE_MISMATCH") throw error;
      // A cache that has to grow needs new memory.
      if (inherited) return yield* this.#call(inputs, { ...options, donated: undefined });
      if (!specs) throw error;
      this.#outputSpecs = undefined;
      return yield* this.#call(inputs, options);
    } finally {
      for (const block of read) block.runs--;
      owned.release();
      // A long run may have seemed like idleness, while its memory could not be given back.
      this.#blocks.noteWork();
    }
  }

  /** The donated blocks that outputs are to be written into, by those outputs' positions. Undefined for none. */
  #inheritedBlocks(
    inputs: readonly Value<Block>[],
    wanted: readonly number[],
    { donated }: RunOptions,
  ): Map<number, Block> | undefined {
    const { session } = this;
    if (!donated?.length) return undefined;
    const free = new Map(
      donated
        .map((index) => [session.inputs[index]?.name, inputs[index] as Block] as const)
        .filter(([, block]) => isUnshared(block)),
    );
    const positions = new Map(wanted.map((index) => [session.outputs[index]?.name, index]));
    const pairs = (session.inPlace ?? [])
      .filter((group) => group.every(({ input, output }) => free.has(input) && positions.has(output)))
      .flat();
    return pairs.length === 0
      ? undefined
      : new Map(pairs.map(({ input, output }) => [positions.get(output) as number, free.get(input) as Block]));
  }

  *#intoOurMemory({ feeds, wanted, inherited, options, owned, outputs }: Call, specs: readonly Spec[]): Steps<void> {
    const fetches = wanted.map((index) => {
      const [spec, old] = [specs[index] as Spec, inherited?.get(index)];
      const output = old ? retained(old) : options.toHost ? newHostArray(spec) : this.#blocks.take(spec);
      outputs.push(output);
      return isBuffer(output) ? output.value : wrapValue(this.ort, output, spec.dtype, owned);
    });
    const isSparse = feeds.includes(0n);
    const inputNames = isSparse ? this.#inputNames.filter((_, index) => feeds[index]) : this.#inputNames;
    const given = pointerArray(isSparse ? feeds.filter(Boolean) : feeds);
    const outputNames = options.outputs
      ? pointerArray(wanted.map((index) => this.#outputNames[index] as Pointer))
      : this.#outputNames;
    const args = [inputNames, given, given.length, outputNames, fetches.length, pointerArray(fetches)];
    yield* this.#invoke(this.ort.api.Run, args, options.signal);
  }

  /** An output that the runtime makes in a binding has an owner even while the run is under way. */
  *#intoItsMemory({ feeds, wanted, inherited, options, owned, outputs }: Call): Steps<void> {
    const { ort, session } = this;
    const binding = owned.add(ort.get(ort.api.CreateIoBinding, session.handle), "ReleaseIoBinding");
    const fed = session.inputs.filter((_, index) => feeds[index]).map(({ name }) => name);
    const names = wanted.map((index) => session.outputs[index]?.name as string);
    for (const [index, feed] of feeds.filter(Boolean).entries())
      ort.check(ort.api.BindInput(binding, fed[index], feed));
    const reused = wanted.map((index) => inherited?.get(index));
    for (const [index, name] of names.entries()) {
      const old = reused[index];
      ort.check(
        old ? ort.api.BindOutput(binding, name, old.value) : ort.api.BindOutputToDevice(binding, name, ort.cpuMemory),
      );
    }
    yield* this.#invoke(ort.api.RunWithBinding, [binding], options.signal);

    const values = boundOutputs(ort, binding);
    const copies: PendingCopy[] = [];
    if (options.toHost) {
      for (const value of values) if (value) owned.add(value);
      for (const value of values) outputs.push(readValue(ort, value, owned, copies));
    } else {
      for (const [index, value] of values.entries()) {
        const old = reused[index];
        if (old) owned.add(value);
        outputs.push(old ? retained(old) : this.#blocks.adopt(value, specOfValue(ort, value), this.#adopted));
      }
      // An output that is an input too lies in that input's memory.
      for (const [index, name] of names.entries()) {
        if (session.inputs.some((input) => input.name === name))
          outputs[index] = this.#blocks.replaceByCopy(outputs[index] as Block);
      }
    }
    for (const copy of copies) yield* finishCopy(copy);
  }

  *#invoke(run: NativeFunction, args: unknown[], signal: AbortSignal | undefined): Steps<void> {
    const { handle } = this.session;
    const status = yield* step<Status>(
      () => run(handle, null, ...args),
      () => runOffThread(this.ort, run, [handle, ...args], signal),
    );
    this.ort.check(status);
  }
}

interface Call {
  /** 0 leaves an input to its default. */
  feeds: Pointer[];
  wanted: readonly number[];
  inherited?: Map<number, Block>;
  options: RunOptions;
  owned: Owned;
  /** Receives each output as it is made, so that a failure loses none. */
  outputs: Value<Block>[];
}

/** The caller must release each. */
function boundOutputs(ort: Ort, binding: Pointer): Pointer[] {
  const list = pointerArray([0n]);
  const count = ort.count(ort.api.GetBoundOutputValues, binding, ort.allocator, list);
  const values: Pointer[] = koffi().decode(list[0], "void *", count);
  ort.check(ort.api.AllocatorFree(ort.allocator, list[0]));
  return values;
}

function* finishCopy(copy: PendingCopy): Steps<void> {
  const [target, , byteLength] = copy;
  if (byteLength < LARGE_COPY_BYTES) return void libc(MEMCPY)(...copy);
  if (byteLength >= HUGE_COPY_BYTES)
    for (const advice of adviceBeforeFilling(koffi().address(target), byteLength)) yield* slowCall(MADVISE, advice);
  yield* slowCall(MEMCPY, copy);
}

function slowCall(declaration: string, args: readonly unknown[]): Steps<unknown> {
  const native = libc(declaration);
  return step(
    () => native(...args),
    () => offThread(native, ...args),
  );
}

/** It comes from Node's pool, which is much faster than a small buffer of its own. */
function pointerArray(pointers: readonly Pointer[]): BigUint64Array {
  const { buffer, byteOffset } = Buffer.allocUnsafe(8 * pointers.length);
  const array = new BigUint64Array(buffer, byteOffset, pointers.length);
  array.set(pointers);
  return array;
}
