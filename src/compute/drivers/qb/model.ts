import { ChipmuxError, orUndefined } from "../../../common/errors.js";
import type { DType } from "../../array/dtype.js";
import { newHostArray } from "../../array/memory.js";
import { type Shape, type Spec, sameShape, specOf } from "../../array/shape.js";
import type { HostArray, Quantization, ValueInfo } from "../../array/values.js";
import type { Binding, LoadedModel, PinnedArgument, RunOptions } from "../../driver.js";
import type { NpuOptions, Placement } from "../../npu-options.js";
import { addressOf, arrayFor, type Borrowed, copy, copySync } from "./arrays.js";
import { type Request, request, withAddresses } from "./bridge.js";
import type { QbDevice } from "./device.js";
import { SharedBlock } from "./pinned.js";
import { batchSize, checkVariant, describeValues, type Variants, variantsIn } from "./signature.js";

/** What the bridge says of a model that it has launched. */
export interface Launched extends Placement {
  handle: number;
  inputDType: string;
  inputShapes: Variants;
  outputShapes: Variants;
  inputScales: Quantization[];
  outputScales: Quantization[];
}

/** All of a call that depends only on the shapes of its inputs, which seldom change. */
interface PreparedCall {
  shapes: Shape[];
  infer: Request;
  /** Absent, like `inferInto`, where only the run tells their shapes. */
  outputs?: Spec[];
  inferInto?: Request;
}

/** The device has no tensors, so every value comes from the host and goes back there. */
export class QbModel implements LoadedModel {
  readonly inputs: ValueInfo[];
  readonly outputs: ValueInfo[];
  readonly placement: Placement;
  readonly #device: QbDevice;
  readonly #handle: number;
  readonly #action: string;
  /** That of `qbruntime.Model`. Its plain `infer` would guess the layout, wrongly where both fit. */
  readonly #method: string;
  readonly #variants: Variants;
  readonly #outputVariants: Variants;
  readonly #outputDType: DType;
  #lastCall?: PreparedCall;

  constructor(device: QbDevice, name: string, launched: Launched, options: NpuOptions) {
    // The runtime takes a model's 16-bit inputs as float32.
    const compiledFor = (["uint8", "int8"] as const).find((dtype) => dtype === launched.inputDType) ?? "float32";
    const { layout = "hwc", inputDType = compiledFor, outputDType = "float32" } = options;
    this.#device = device;
    this.#handle = launched.handle;
    this.#action = `run ${name} on ${device.id}`;
    this.#method = `infer_${layout}${inputDType === "int8" && outputDType === "float32" ? "_to_float" : ""}`;
    this.#variants = variantsIn(layout, launched.inputShapes);
    this.#outputDType = outputDType;
    this.inputs = describeValues("input", inputDType, layout, this.#variants, launched.inputScales);
    this.#outputVariants = variantsIn(layout, launched.outputShapes);
    this.outputs = describeValues("output", outputDType, layout, this.#outputVariants, launched.outputScales);
    this.placement = { coreMode: launched.coreMode, cores: launched.cores };
  }

  run(inputs: readonly HostArray[], options: RunOptions): Promise<HostArray[]> {
    const { outputs: specs, infer } = this.#prepareCall(inputs);
    return this.#device.threads.call(withAddresses(infer, inputs.map(addressOf)), async (results: Borrowed[]) => {
      const outputs: HostArray[] = [];
      for (const [index, result] of results.entries())
        outputs.push(await copy(result, arrayFor(result, this.#outputDType, specs?.[index])));
      return chosenOutputs(outputs, options);
    });
  }

  runSync(inputs: readonly HostArray[], options?: RunOptions): HostArray[] {
    const { bridge } = this.#device;
    const { outputs: specs, infer, inferInto } = this.#prepareCall(inputs);
    if (specs && inferInto) {
      const outputs = specs.map(newHostArray);
      bridge.call(withAddresses(inferInto, [...inputs, ...outputs].map(addressOf)));
      return chosenOutputs(outputs, options);
    }
    const results = bridge.call<Borrowed[]>(withAddresses(infer, inputs.map(addressOf)));
    return chosenOutputs(results, options).map((result) => copySync(result, arrayFor(result, this.#outputDType)));
  }

  bind(inputs: readonly PinnedArgument[], outputs: readonly PinnedArgument[]): Binding {
    const shapesOf = (side: readonly PinnedArgument[]) => side.map(({ spec }) => spec.shape);
    const variant = checkVariant(this.#variants, shapesOf(inputs));
    checkVariant(this.#outputVariants.slice(variant, variant + 1), shapesOf(outputs), "outputs");
    const all = [...inputs, ...outputs];
    const batch = batchSize(shapesOf(all));
    const [specs, addresses] = [all.map(({ spec }) => spec), all.map(({ block }) => block.address)];
    const call =
      inputs[0]?.block instanceof SharedBlock
        ? this.#inPlace(inputs, outputs, batch)
        : withAddresses(this.#infer("infer_into", specs, inputs.length), addresses);
    const { bridge, threads } = this.#device;
    return { run: () => threads.call(call), runSync: () => bridge.call(call), free() {} };
  }

  free(): void {
    // Disposal has no caller to report to, and the model is dropped either way.
    orUndefined(() => this.#device.bridge.call(request(this.#action, "free", this.#device.handle, this.#handle)));
  }

  #inPlace(inputs: readonly PinnedArgument[], outputs: readonly PinnedArgument[], batch: number): Request {
    if (batch > 1 || this.#method !== "infer_hwc") {
      const message = `pinned memory on ${this.#device.id} holds one input at a time, in the layout hwc`;
      throw new ChipmuxError("UNSUPPORTED", message, "Use `infer`, which copies, for a batch or for chw.");
    }
    const handleOf = ({ block }: PinnedArgument) => (block as SharedBlock).handle;
    return this.#request("infer_pinned", inputs.map(handleOf), outputs.map(handleOf));
  }

  /** Also checks what the core cannot: that the inputs suit one variant, and are batches of one size. */
  #prepareCall(inputs: readonly HostArray[]): PreparedCall {
    const last = this.#lastCall;
    if (last && inputs.every(({ shape }, index) => sameShape(shape, last.shapes[index] as Shape))) return last;
    const shapes = inputs.map(({ shape }) => shape);
    checkVariant(this.#variants, shapes);
    const batch = batchSize(shapes);
    const inFront = shapes[0]?.length === this.inputs[0]?.shape.length ? [] : [batch];
    const isKnown = this.outputs.every(({ dimNames }) => !dimNames);
    const outputs = isKnown ? this.outputs.map(({ dtype, shape }) => specOf(dtype, [...inFront, ...shape])) : undefined;
    const inferInto = outputs && this.#infer("infer_into", [...inputs, ...outputs], inputs.length);
    this.#lastCall = { shapes, outputs, infer: this.#infer("infer", inputs), inferInto };
    return this.#lastCall;
  }

  #infer(operation: string, arrays: readonly Pick<Spec, "shape" | "dtype">[], ...args: unknown[]): Request {
    const specs = arrays.map(({ shape, dtype }) => [shape, dtype]);
    return this.#request(operation, this.#method, specs, ...args);
  }

  #request(operation: string, ...args: unknown[]): Request {
    return request(this.#action, operation, this.#handle, ...args);
  }
}

function chosenOutputs<T>(all: T[], options?: RunOptions): T[] {
  return options?.outputs?.map((index) => all[index] as T) ?? all;
}
