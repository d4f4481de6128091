import { ChipmuxError, usageError } from "../../common/errors.js";
import { isPlainObject, parseBetween } from "../array/arguments.js";
import { describe } from "../array/describe.js";
import type { DType } from "../array/dtype.js";
import { isHalf } from "../array/halves.js";
import { widened } from "../array/scalar.js";
import { DisposableBase, disposedError } from "../async/lifetime.js";
import { type Jitted, jit } from "../tensor/jit.js";
import { scope } from "../tensor/scope.js";
import { Tensor } from "../tensor/tensor.js";
import { notTraceable, Trace } from "../tensor/trace.js";
import type { View } from "../tensor/view.js";
import { required } from "./call.js";
import { gradientsFor, type Parameter, parametersWithin } from "./parameters.js";

/** How one kind of optimizer moves the weights. */
export interface Rule<Slot extends string = string, Scalar extends string = string> {
  lr: unknown;
  /** The tensors that it keeps for each weight, and the 0-d ones that it keeps for all. They start at 0. */
  slots: readonly Slot[];
  scalars: readonly Scalar[];
  /** Works out what a step has in common for all weights. `step` counts the earlier ones. */
  begin(scalars: Record<Scalar | "lr" | "step", Tensor>): Update<Slot>;
}

/** Changes the slots in place, and gives the weight's next value. */
type Update<Slot extends string> = (weight: Tensor, gradient: Tensor, slots: Record<Slot, Tensor>) => Tensor;

type Tensors = Record<string, Tensor>;

interface State {
  scalars: Tensors & Record<"lr" | "step", Tensor>;
  /** For each parameter. */
  slots: Tensors[];
}

/** Updates weights in place. All that changes from step to step is on their device, so a jit function can capture it. */
export class Optimizer extends DisposableBase {
  readonly #parameters: Parameter[];
  readonly #state: State;
  readonly #update: Jitted<[Tensor[][]], void>;
  #lr: number;

  /** @internal */
  constructor(weights: unknown, rule: Rule) {
    super();
    requireUntraced("make an optimizer");
    this.#lr = parseHyperparameter(rule.lr, "lr");
    this.#parameters = parametersWithin(weights, "weights");
    using start = jit(() => initialState(this.#parameters, rule));
    this.#state = start();
    for (const [, tensor] of this.#named("")) tensor.keep();
    this.#state.scalars.lr.fill_(this.#lr);
    this.#update = jit((gradients) => advance(this.#parameters, this.#state, rule, gradients));
  }

  /** The learning rate. A new one applies from the next step, with no compilation. */
  get lr(): number {
    requireUntraced("read an optimizer's lr");
    return this.#lr;
  }

  set lr(given: number) {
    requireUntraced("set an optimizer's lr");
    const lr = parseHyperparameter(given, "lr");
    this.#live().scalars.lr.fill_(lr);
    this.#lr = lr;
  }

  /** @param gradients In the structure of the weights, as `grad` gives them. */
  step(gradients: unknown): void {
    this.#live();
    scope(() => this.#update(gradientsFor(this.#parameters, gradients).map((parts) => parts.map(tensorOf))));
  }

  /** Views of its state, for `saveSafetensors`. Each name starts with the prefix and a dot. */
  stateDict(prefix = "optimizer"): Record<string, Tensor> {
    return Object.fromEntries(this.#named(prefix).map(([name, tensor]) => [name, tensorOf(required(tensor))]));
  }

  /** Copies what `stateDict` gave, from any device. Names without the prefix are passed over. */
  loadStateDict(saved: Record<string, Tensor>, prefix = "optimizer"): void {
    requireUntraced("load an optimizer's state");
    const own = new Map(this.#named(prefix));
    requireSameState(own, saved, prefix);
    for (const [name, tensor] of own) tensor.copy_(saved[name] as Tensor);
    this.#lr = this.#state.scalars.lr.item();
  }

  /** Frees its state, and leaves the weights. Harmless to call again. */
  dispose(): void {
    this.#update.dispose();
    const { scalars, slots } = this.#state;
    for (const tensor of [scalars, ...slots].flatMap(Object.values)) tensor.dispose();
  }

  #live(): State {
    if (this.#state.scalars.lr.disposed) throw disposedError("optimizer");
    return this.#state;
  }

  #named(prefix: string): [name: string, tensor: Tensor][] {
    const { scalars, slots } = this.#live();
    const named = (tensors: Tensors, path?: string) =>
      Object.entries(tensors).map(([name, tensor]): [string, Tensor] => [
        `${prefix}.${name}${path ? `.${path}` : ""}`,
        tensor,
      ]);
    return [...named(scalars), ...slots.flatMap((each, index) => named(each, this.#parameters[index]?.paths[0]))];
  }
}

export function parseHyperparameter(given: unknown, name: string): number {
  return parseBetween(given, name, 0, Number.MAX_VALUE);
}

/** @internal */
export function tensorOf(view: View): Tensor {
  return new Tensor(view.with());
}

/** A graph would keep the number that it was traced with. */
function requireUntraced(what: string): void {
  if (Trace.current) throw notTraceable(what, "Do that between its calls.");
}

/** Computed from the tensor, so that it lies wherever that does. */
function zerosLike(tensor: Tensor, dtype: DType): Tensor {
  return tensor.logicalAnd(false).to(dtype);
}

function initialState(parameters: readonly Parameter[], rule: Rule): State {
  const weights = parameters.map(({ view }) => tensorOf(view));
  const zerosFor = (names: readonly string[], like: Tensor, dtype: DType) =>
    Object.fromEntries(names.map((name) => [name, zerosLike(like, dtype)]));
  const lone = (weights[0] as Tensor).sum();
  const widest = weights.some(({ dtype }) => dtype === "float64") ? "float64" : "float32";
  return {
    scalars: { step: zerosLike(lone, "int64"), lr: zerosLike(lone, widest), ...zerosFor(rule.scalars, lone, widest) },
    slots: weights.map((weight) => ({
      ...zerosFor(rule.slots, weight, widened(weight.dtype)),
      // Most steps are too small to change a 16-bit float, so they add up in a wider copy.
      ...(isHalf(weight.dtype) && { master: weight.to("float32") }),
    })),
  };
}

function advance(parameters: readonly Parameter[], { scalars, slots }: State, rule: Rule, gradients: Tensor[][]): void {
  const update = rule.begin(scalars);
  for (const [index, { view }] of parameters.entries()) {
    const [weight, own] = [tensorOf(view), slots[index] as Tensors];
    const parts = (gradients[index] as Tensor[]).map((part) => part.to(widened(weight.dtype)));
    const gradient = parts.reduce((total, part) => total.add(part));
    const next = update(own.master ? preciseValue(weight, own.master) : weight, gradient, own);
    own.master?.copy_(next);
    weight.copy_(next);
  }
  scalars.step.add_(1);
}

/** The wider copy, except where something else has written to the weight since. */
function preciseValue(weight: Tensor, master: Tensor): Tensor {
  return master.where(master.to(weight.dtype).eq(weight), weight.to(master.dtype));
}

function requireSameState(own: ReadonlyMap<string, Tensor>, saved: unknown, prefix: string): void {
  if (!isPlainObject(saved))
    throw usageError(`expected a state dict, but got ${describe(saved)}`, "Pass what `loadSafetensors` gave.");
  const fix = "Load it, in its own dtypes, into the same kind of optimizer, made for the same weights.";
  const stray = Object.keys(saved).find((name) => name.startsWith(`${prefix}.`) && !own.has(name));
  if (stray) throw usageError(`the state dict has ${describe(stray)}, which this optimizer lacks`, fix);
  for (const [name, tensor] of own) {
    if (saved[name] === undefined) throw usageError(`the state dict lacks ${describe(name)}`, fix);
    const [wanted, given] = [required(tensor).spec, required(saved[name]).spec];
    if (wanted.key === given.key) continue;
    const code = wanted.dtype === given.dtype ? "SHAPE_MISMATCH" : "DTYPE_MISMATCH";
    throw new ChipmuxError(code, `expected ${describe(name)} to be ${wanted.key}, but got ${given.key}`, fix);
  }
}
