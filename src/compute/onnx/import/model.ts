import { randomInt } from "node:crypto";
import { range } from "../../../common/collections.js";
import { ChipmuxError, messageOf } from "../../../common/errors.js";
import { discardArray } from "../../../host/free-memory.js";
import { bytesOf, type TypedArray } from "../../array/dtype.js";
import { newHostArray } from "../../array/memory.js";
import { specOf } from "../../array/shape.js";
import {
  type HostArray,
  isFixedArray,
  type ModelMetadata,
  type ModelValue,
  type ValueInfo,
} from "../../array/values.js";
import { throwIfAborted } from "../../async/call-queue.js";
import { runLater, runNow, running, type Steps, step } from "../../async/steps.js";
import {
  type Binding,
  type DeviceBuffer,
  isBuffer,
  type LoadedModel,
  type ModelSource,
  type PinnedArgument,
  type RunOptions,
  type Tensors,
  type Value,
} from "../../driver.js";
import { withContent } from "../../files/content.js";
import { badModel } from "../errors.js";
import { bindByCopying } from "./binding.js";
import { storedSpec } from "./narrow.js";
import { type Network, readNetwork } from "./network.js";
import { RANDOM_STATE } from "./random.js";
import { RecompileWatch } from "./recompiling.js";
import type { Request, SlottedArray, SlottedValue } from "./stage-cutter.js";
import { type Stage, Stages } from "./stages.js";

/** Runs an ONNX model on any device that has tensors and takes values from the host. */
export async function importModel(tensors: Tensors, source: ModelSource): Promise<LoadedModel> {
  let model: ImportedModel | undefined;
  try {
    return await withContent(source, async (content) => {
      model = new ImportedModel(await readNetwork(content, source), tensors, source.name);
      await model.load();
      return model;
    });
  } catch (error) {
    model?.free();
    throw refusal(source.name, error);
  }
}

export function refusal(name: string, cause: unknown): ChipmuxError {
  const message = `cannot load ${name}: ${messageOf(cause)}`;
  if (cause instanceof ChipmuxError && (cause.code === "UNSUPPORTED" || cause.code === "OUT_OF_MEMORY"))
    return new ChipmuxError(cause.code, message, cause.fix, { cause });
  return badModel(message, cause);
}

class ImportedModel implements LoadedModel {
  readonly inputs: ValueInfo[];
  readonly overridableInputs: ValueInfo[];
  readonly outputs: ValueInfo[];
  readonly metadata: ModelMetadata;
  readonly externalBytes: number;
  readonly #network: Network;
  readonly #tensors: Tensors;
  readonly #stages: Stages;
  readonly #watch: RecompileWatch;
  readonly #weights: DeviceBuffer[] = [];
  #runs = 0;

  constructor(network: Network, tensors: Tensors, name: string) {
    this.inputs = network.inputs;
    this.overridableInputs = network.overridableInputs;
    this.outputs = network.outputs;
    this.metadata = network.metadata;
    this.externalBytes = network.externalBytes;
    this.#network = network;
    this.#tensors = tensors;
    this.#stages = new Stages(network, tensors);
    this.#watch = new RecompileWatch(name);
  }

  /** One weight at a time, so that the host never holds more than that. If every call is alike, it compiles too. */
  async load(): Promise<void> {
    for (const weight of this.#network.weights) {
      const data = await weight.read();
      this.#weights.push(this.#tensors.upload(weight.spec, data));
      discardArray(bytesOf(data));
    }
    if (this.overridableInputs.length > 0 || !this.inputs.every(isFixedArray)) return;
    const standIns = this.inputs.map(({ dtype, shape }) => ({ spec: specOf(dtype, shape) }));
    const stage = this.#stages.routeFor(this.#arrange(standIns, {}).request).next();
    try {
      await stage.executable?.prepare?.();
    } finally {
      stage.uses.release();
    }
  }

  run(inputs: readonly Value[], options: RunOptions): Promise<Value[]> {
    return runLater(this.#runStages(inputs, options));
  }

  runSync(inputs: readonly Value[], options: RunOptions = {}): Value[] {
    return runNow(this.#runStages(inputs, options));
  }

  bind(
    inputs: readonly PinnedArgument[],
    outputs: readonly PinnedArgument[],
    overridden?: readonly ValueInfo[],
  ): Binding {
    return bindByCopying(this, inputs, outputs, overridden);
  }

  free(): void {
    this.#stages.free();
    for (const weight of this.#weights.splice(0)) this.#tensors.free(weight);
  }

  /** Puts every array that a run begins with into a slot. */
  #arrange(inputs: readonly Value[], options: RunOptions): { slots: Value[]; request: Request } {
    const slots: Value[] = [
      ...this.#weights,
      { ...RANDOM_STATE, data: Uint32Array.of(randomInt(2 ** 32), this.#runs) },
    ];
    const place = (value: Value): SlottedValue => {
      if (value === null) return null;
      if (Array.isArray(value)) return value.map(place);
      const { dtype, shape } = isBuffer(value) ? value.spec : (value as HostArray);
      if (shape.includes(0)) return { dtype, shape };
      return { dtype, shape, slot: slots.push(isBuffer(value) ? value : asStored(value as HostArray)) - 1 };
    };
    const placed = inputs.map(place);
    const donated = (options.donated ?? []).flatMap((index) => (placed[index] as SlottedArray).slot ?? []);
    const outputs = options.outputs ?? range(this.outputs.length);
    return { slots, request: { inputs: placed, slotCount: slots.length, donated, outputs } };
  }

  *#runStages(inputs: readonly Value[], options: RunOptions): Steps<Value[]> {
    const { slots, request } = this.#arrange(inputs, options);
    const route = this.#stages.routeFor(request);
    const between: Value[] = [];
    this.#runs++;
    try {
      for (let answer: HostArray | undefined; ; ) {
        throwIfAborted(options.signal);
        const stage = route.next(answer);
        const { question, outputs } = stage;
        const last = outputs && { toHost: options.toHost, donated: positionsIn(stage.reads, request.donated) };
        const made = yield* runStage(stage, slots, last ?? {});
        for (const value of made) slots.push(value);
        if (outputs) {
          this.#watch.note(route.hasCompiled, answer !== undefined);
          return outputs.map((slotted) => this.#collect(slotted, slots, options));
        }
        for (const value of made) between.push(value);
        answer = { ...(question as SlottedArray), data: yield* this.#read(slots[question?.slot as number] as Value) };
      }
    } finally {
      for (const buffer of between.filter(isBuffer)) this.#tensors.free(buffer);
    }
  }

  *#read(value: Value): Steps<TypedArray> {
    if (!isBuffer(value)) return (value as HostArray).data;
    return yield* step(
      () => this.#tensors.downloadSync(value),
      () => this.#tensors.download(value),
    );
  }

  #collect(slotted: SlottedValue, slots: readonly Value[], options: RunOptions): Value {
    if (slotted === null) return null;
    if (Array.isArray(slotted)) return slotted.map((item) => this.#collect(item, slots, options) as ModelValue);
    const { dtype, shape, slot } = slotted;
    if (slot !== undefined)
      return options.toHost
        ? { data: (slots[slot] as HostArray).data, dtype, shape: [...shape] }
        : (slots[slot] as Value);
    const spec = specOf(dtype, shape);
    return options.toHost ? newHostArray(spec) : this.#tensors.upload(spec, newHostArray(spec).data);
  }
}

/** It ends the caller's use of the stage. */
function* runStage({ executable, reads, uses }: Stage, slots: readonly Value[], options: RunOptions): Steps<Value[]> {
  try {
    if (!executable) return [];
    const inputs = reads.map((slot) => slots[slot] as Value);
    return yield* running(executable, inputs, options);
  } finally {
    uses.release();
  }
}

function asStored({ data, dtype, shape }: HostArray): HostArray {
  const stored = storedSpec(dtype, shape);
  return { data, dtype: stored.dtype, shape: stored.shape };
}

function positionsIn(reads: readonly number[], slots: readonly number[]): number[] {
  return slots.map((slot) => reads.indexOf(slot)).filter((position) => position >= 0);
}
