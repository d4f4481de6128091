import { statSync } from "node:fs";
import { resolve } from "node:path";
import { ChipmuxError, orUndefined, usageError } from "../../common/errors.js";
import { plural } from "../../common/text.js";
import { describe } from "../array/describe.js";
import { DisposableBase, disposedError, retaining } from "../async/lifetime.js";
import type { Context } from "../device/context.js";
import type { KernelArgument, LoadedModule, ParameterType } from "../driver.js";
import { pathFrom } from "../files/paths.js";
import type { Tensor } from "../tensor/tensor.js";
import { notTraceable, Trace } from "../tensor/trace.js";
import { parseArgument, parseParameters } from "./arguments.js";

type Arguments = (Tensor | number | bigint | null)[];

/**
 * A function of a `KernelModule`. It runs in order with the tensor operations, and may write to the tensors that it
 * gets.
 */
export interface DeviceKernel {
  /** Queues it, and returns at once. */
  launch(...args: Arguments): void;
  /** Queues it, and resolves once it has run, to the integer that it returns. */
  call(...args: Arguments): Promise<bigint>;
}

/** A library of your own device code. It stays loaded until it or its Accelerator is disposed of. */
export class KernelModule extends DisposableBase {
  readonly path: string;
  readonly #context: Context;
  readonly #loaded: LoadedModule;
  #disposed = false;

  private constructor(path: string, context: Context, loaded: LoadedModule) {
    super();
    this.path = path;
    this.#context = context;
    this.#loaded = loaded;
  }

  /** @internal */
  static async load(context: Context, given: unknown): Promise<KernelModule> {
    const { id, uses, backend } = context.assertOpen().device;
    const { modules } = backend;
    if (!modules) throw new ChipmuxError("UNSUPPORTED", `${id} loads no kernels`, "Use tensor operators, or a model.");
    const path = parsePath(given);
    return new KernelModule(path, context, await retaining([uses], () => modules.load(path)));
  }

  /** @param parameters The types in its C prototype, which nothing can check. */
  async kernel(name: string, parameters: readonly ParameterType[]): Promise<DeviceKernel> {
    const { device } = this.#live();
    if (typeof name !== "string" || !/^[\w.$]+$/.test(name)) {
      throw usageError(`expected the name of a kernel, but got ${describe(name)}`, "Give its symbol, as nm lists it.");
    }
    const types = parseParameters(parameters);
    const entry = await retaining([device.uses], () => this.#loaded.find(name));
    const parse = (args: unknown[]): KernelArgument[] => {
      this.#live();
      if (Trace.current) throw notTraceable("launch a kernel");
      if (args.length !== types.length) {
        const message = `expected ${plural(types.length, "argument")} for ${name}, but got ${args.length}`;
        throw usageError(message, "Pass one for each parameter type.");
      }
      return types.map((type, index) => parseArgument(type, args[index], device, `argument ${index + 1} of ${name}`));
    };
    return {
      launch: (...args) => entry.launch(parse(args)),
      call: async (...args) => {
        const parsed = parse(args);
        return retaining([device.uses], () => entry.call(parsed));
      },
    };
  }

  get disposed(): boolean {
    return this.#disposed || this.#context.closed;
  }

  /** What has been launched still runs. Harmless to call again. */
  dispose(): void {
    if (!this.disposed) this.#loaded.free();
    this.#disposed = true;
  }

  #live(): Context {
    if (this.disposed) throw disposedError("KernelModule");
    return this.#context;
  }
}

function parsePath(given: unknown): string {
  const named = pathFrom(given);
  if (named === undefined)
    throw usageError(`expected a path, but got ${describe(given)}`, "Name the compiled library.");
  const path = resolve(named);
  if (orUndefined(() => statSync(path))?.isFile()) return path;
  throw new ChipmuxError("BAD_FILE", `there is no file ${path}`, "Check the path of the compiled library.");
}
