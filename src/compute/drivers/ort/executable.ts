import { range } from "../../../common/collections.js";
import { ChipmuxError, orUndefined } from "../../../common/errors.js";
import { koffi, libc, type NativeFunction, offThread } from "../../../host/native.js";
import { adviceBeforeFilling, MADVISE } from "../../../host/pages.js";
import type { DType } from "../../array/dtype.js";
import { newHostArray } from "../../array/memory.js";
import type { Spec } from "../../array/shape.js";
import { runLater, runNow, type Steps, step } from "../../async/steps.js";
import { type Executable, isBuffer, type RunOptions, type Value } from "../../driver.js";
import { MEMCPY } from "../host-memory.js";
import type { Ort, Pointer, Status } from "./api.js";
import { type BufferPool, isUnshared, type OrtBuffer, retained } from "./buffers.js";
import type { InPlaceGroup } from "./in-place.js";
import { Owned } from "./owned.js";
import { encodeNames, runOffThread } from "./session.js";
import { type PendingCopy, readValue, specOfValue, wrapValue } from "./values.js";

/** Below this, a copy takes less time than the hop to another thread. */
const LARGE_COPY_BYTES = 256 * 1024;
/** From here on, the target spans a huge page or more. */
const HUGE_COPY_BYTES = 4 * 1024 * 1024;

export interface Session {
  handle: Pointer;
  /** Those that a run is given, and then those of `fixedInputs`. */
  inputs: readonly { name: string; dtype?: DType }[];
  fixedInputs?: readonly OrtBuffer[];
  outputs: readonly { name: string }[];
  /** If they are known before a run, it can write straight into memory of ours. */
  outputSpecs?: readonly Spec[];
  inPlace?: readonly InPlaceGroup[];
  close(): void;
}

export interface SessionRunOptions extends RunOptions {
  /** The buffers that some outputs are written into, by those outputs' positions. Each gets another use. */
  into?: Map<number, OrtBuffer>;
}

/** A session, made from a graph or from a model's file. */
export class OrtExecutable implements Executable<OrtBuffer> {
  protected readonly ort: Ort;
  protected readonly session: Session;
  readonly #pool: BufferPool;
  readonly #inputNames: BigUint64Array;
  readonly #outputNames: BigUint64Array;
  readonly #allOutputs: readonly number[];
  /** For the runs that have no options, which never overlap. */
  readonly #feeds: BigUint64Array;
  readonly #fetches: BigUint64Array;
  /** The outputs that lie in the session's memory. */
  readonly #adopted = new Set<OrtBuffer>();
  /** Dropped if a run shows that a model declares a wrong shape. */
  #outputSpecs?: readonly Spec[];

  constructor(ort: Ort, pool: BufferPool, session: Session) {
    const { inputs, fixedInputs = [], outputs } = session;
    this.ort = ort;
    this.session = session;
    this.#pool = pool;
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

  run(inputs: readonly Value<OrtBuffer>[], options: SessionRunOptions): Promise<Value<OrtBuffer>[]> {
    return runLater(this.#call(inputs, options));
  }

  runSync(inputs: readonly Value<OrtBuffer>[], options?: SessionRunOptions): Value<OrtBuffer>[] {
    const specs = this.#outputSpecs;
    return specs && !options
      ? this.#runOnBuffers(inputs as OrtBuffer[], specs)
      : runNow(this.#call(inputs, options ?? {}));
  }

  free(): void {
    for (const buffer of this.session.fixedInputs ?? []) this.#pool.free(buffer);
    // With no room to move one, the session's memory just lasts as long as it does.
    for (const buffer of this.#adopted) orUndefined(() => this.#pool.moveOut(buffer));
    this.session.close();
  }

  /** The path of every eager operator, which allocates as little as it can. */
  #runOnBuffers(inputs: readonly OrtBuffer[], specs: readonly Spec[]): OrtBuffer[] {
    const feeds = this.#feeds;
    const fetches = this.#fetches;
    for (let index = 0; index < inputs.length; index++) feeds[index] = (inputs[index] as OrtBuffer).value;
    const outputs = specs.map((spec, index) => {
      const buffer = this.#pool.take(spec);
      fetches[index] = buffer.value;
      return buffer;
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
    for (const buffer of outputs) this.#pool.free(buffer);
    throw this.ort.errorOf(status);
  }

  *#call(inputs: readonly Value<OrtBuffer>[], options: SessionRunOptions): Steps<Value<OrtBuffer>[]> {
    const owned = new Owned(this.ort);
    const outputs: Value<OrtBuffer>[] = [];
    const specs = this.#outputSpecs;
    const read = inputs.filter(isBuffer);
    const wanted = options.outputs ?? this.#allOutputs;
    const inherited = this.#inheritedBuffers(inputs, wanted, options);
    for (const buffer of (options.into ?? inherited)?.values() ?? []) this.#pool.forgetPrepared(buffer);
    for (const buffer of read) buffer.runs++;
    try {
      const feeds = [...inputs, ...(this.session.fixedInputs ?? [])].map((input, index) => {
        if (isBuffer(input)) return input.value;
        return input ? wrapValue(this.ort, input, this.session.inputs[index]?.dtype as DType, owned) : 0n;
      });
      const call = { feeds, wanted, inherited: options.into ?? inherited, options, owned, outputs };
      yield* specs ? this.#intoOurMemory(call, specs) : this.#intoItsMemory(call);
      return outputs;
    } catch (error) {
      for (const output of outputs) if (isBuffer(output)) this.#pool.free(output);
      if (!(error instanceof ChipmuxError) || error.code !== "SHAPE_MISMATCH") throw error;
      // A cache that has to grow needs new memory.
      if (inherited) return yield* this.#call(inputs, { ...options, donated: undefined });
      if (!specs) throw error;
      this.#outputSpecs = undefined;
      return yield* this.#call(inputs, options);
    } finally {
      for (const buffer of read) buffer.runs--;
      owned.release();
      // A long run may have seemed like idleness, while its memory could not be given back.
      this.#pool.noteWork();
    }
  }

  /** The donated buffers that outputs are to be written into, by those outputs' positions. Undefined for none. */
  #inheritedBuffers(
    inputs: readonly Value<OrtBuffer>[],
    wanted: readonly number[],
    { donated }: RunOptions,
  ): Map<number, OrtBuffer> | undefined {
    const { session } = this;
    if (!donated?.length) return undefined;
    const free = new Map(
      donated
        .map((index) => [session.inputs[index]?.name, inputs[index] as OrtBuffer] as const)
        .filter(([, buffer]) => isUnshared(buffer)),
    );
    const positions = new Map(wanted.map((index) => [session.outputs[index]?.name, index]));
    const pairs = (session.inPlace ?? [])
      .filter((group) => group.every(({ input, output }) => free.has(input) && positions.has(output)))
      .flat();
    return pairs.length === 0
      ? undefined
      : new Map(pairs.map(({ input, output }) => [positions.get(output) as number, free.get(input) as OrtBuffer]));
  }

  *#intoOurMemory({ feeds, wanted, inherited, options, owned, outputs }: Call, specs: readonly Spec[]): Steps<void> {
    const fetches = wanted.map((index) => {
      const [spec, old] = [specs[index] as Spec, inherited?.get(index)];
      const output = old ? retained(old) : options.toHost ? newHostArray(spec) : this.#pool.take(spec);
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
        outputs.push(old ? retained(old) : this.#pool.adopt(value, specOfValue(ort, value), this.#adopted));
      }
      // An output that is an input too lies in that input's memory.
      for (const [index, name] of names.entries()) {
        if (session.inputs.some((input) => input.name === name))
          outputs[index] = this.#pool.replaceByCopy(outputs[index] as OrtBuffer);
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
  inherited?: Map<number, OrtBuffer>;
  options: RunOptions;
  owned: Owned;
  /** Receives each output as it is made, so that a failure loses none. */
  outputs: Value<OrtBuffer>[];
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
