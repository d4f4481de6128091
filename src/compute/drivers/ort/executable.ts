import { range } from "../../../common/collections.js";
import { ChipmuxError, orUndefined } from "../../../common/errors.js";
import type { NativeFunction } from "../../../host/native.js";
import type { DType } from "../../array/dtype.js";
import { newHostArray } from "../../array/memory.js";
import type { Spec } from "../../array/shape.js";
import { runLater, runNow, type Steps, step } from "../../async/steps.js";
import { type Executable, isBuffer, type RunOptions, type Value } from "../../driver.js";
import type { Ort, Pointer, Status } from "./api.js";
import { type BufferPool, isUnshared, type OrtBuffer, retained } from "./buffers.js";
import { finishCopy, type PendingCopy } from "./copies.js";
import type { InPlaceGroup } from "./in-place.js";
import { Owned } from "./owned.js";
import { boundOutputs, encodeNames, pointerArray, runOffThread } from "./session.js";
import { readValue, specOfValue, wrapValue } from "./values.js";

export interface Session {
  handle: Pointer;
  /** The inputs that a run is given, followed by one for each of `fixedInputs`. */
  inputs: readonly { name: string; dtype?: DType }[];
  fixedInputs?: readonly OrtBuffer[];
  outputs: readonly { name: string }[];
  /** Present if they are known before a run, which can then write straight into our memory. */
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
  /** Reused by every run that has no options. Those are synchronous, and so never overlap. */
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
    // If there is no room to move an output, the session's memory just lasts as long as that output does.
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
      const feeds = this.#feedsOf(inputs, owned);
      const call = { feeds, wanted, inherited: options.into ?? inherited, options, owned, outputs };
      yield* specs ? this.#intoOurMemory(call, specs) : this.#intoItsMemory(call);
      return outputs;
    } catch (error) {
      for (const output of outputs) if (isBuffer(output)) this.#pool.free(output);
      if (!(error instanceof ChipmuxError) || error.code !== "SHAPE_MISMATCH") throw error;
      // An output did not fit the memory that it was given. Either a cache has to grow, or a declared shape is wrong.
      if (inherited) return yield* this.#call(inputs, { ...options, donated: undefined });
      if (!specs) throw error;
      this.#outputSpecs = undefined;
      return yield* this.#call(inputs, options);
    } finally {
      for (const buffer of read) buffer.runs--;
      owned.release();
      // The pool may have rested during a long run, when this run's memory was still in use. So it must rest again.
      this.#pool.noteWork();
    }
  }

  #feedsOf(inputs: readonly Value<OrtBuffer>[], owned: Owned): Pointer[] {
    return [...inputs, ...(this.session.fixedInputs ?? [])].map((input, index) => {
      if (isBuffer(input)) return input.value;
      return input ? wrapValue(this.ort, input, this.session.inputs[index]?.dtype as DType, owned) : 0n;
    });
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

  /** For outputs of known shapes, which the runtime writes straight into buffers or typed arrays. */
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

  /** For outputs of unknown shapes. They are made in a binding, so that they have an owner even during the run. */
  *#intoItsMemory(call: Call): Steps<void> {
    const { ort } = this;
    const binding = this.#bind(call);
    yield* this.#invoke(ort.api.RunWithBinding, [binding], call.options.signal);
    const values = boundOutputs(ort, binding);
    if (call.options.toHost) yield* this.#copyToHost(values, call);
    else this.#adopt(values, call);
  }

  #bind({ feeds, wanted, inherited, owned }: Call): Pointer {
    const { ort, session } = this;
    const { api } = ort;
    const binding = owned.add(ort.get(api.CreateIoBinding, session.handle), "ReleaseIoBinding");
    for (const [index, feed] of feeds.entries())
      if (feed) ort.check(api.BindInput(binding, session.inputs[index]?.name, feed));
    for (const index of wanted) {
      const [name, old] = [session.outputs[index]?.name, inherited?.get(index)];
      ort.check(old ? api.BindOutput(binding, name, old.value) : api.BindOutputToDevice(binding, name, ort.cpuMemory));
    }
    return binding;
  }

  *#copyToHost(values: readonly Pointer[], { owned, outputs }: Call): Steps<void> {
    const copies: PendingCopy[] = [];
    for (const value of values) if (value) owned.add(value);
    for (const value of values) outputs.push(readValue(this.ort, value, owned, copies));
    for (const copy of copies) yield* finishCopy(copy);
  }

  #adopt(values: readonly Pointer[], { wanted, inherited, owned, outputs }: Call): void {
    const { ort, session } = this;
    for (const [position, value] of values.entries()) {
      const old = inherited?.get(wanted[position] as number);
      if (old) owned.add(value);
      outputs.push(old ? retained(old) : this.#pool.adopt(value, specOfValue(ort, value), this.#adopted));
    }
    // An output that is also an input lies in that input's memory, so it is copied.
    for (const [position, index] of wanted.entries()) {
      if (session.inputs.some(({ name }) => name === session.outputs[index]?.name))
        outputs[position] = this.#pool.replaceByCopy(outputs[position] as OrtBuffer);
    }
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
