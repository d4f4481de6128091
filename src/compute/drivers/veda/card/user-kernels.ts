import { ChipmuxError } from "../../../../common/errors.js";
import type { ParameterType } from "../../../driver.js";
import { VEDA_ERROR } from "../abi.js";
import type { Veda } from "../library.js";
import type { Bits } from "../protocol.js";
import { type CardContext, STREAM } from "./context.js";

const SETTERS: Record<ParameterType, keyof Veda> = {
  pointer: "vedaArgsSetPtr",
  deviceptr: "vedaArgsSetVPtr",
  int8: "vedaArgsSetI8",
  int16: "vedaArgsSetI16",
  int32: "vedaArgsSetI32",
  int64: "vedaArgsSetI64",
  uint8: "vedaArgsSetU8",
  uint16: "vedaArgsSetU16",
  uint32: "vedaArgsSetU32",
  uint64: "vedaArgsSetU64",
  float32: "vedaArgsSetF32",
  float64: "vedaArgsSetF64",
};
const DESTROY_ARGS = 1;

/** The libraries that the user has loaded on a card, and their functions. */
export class UserKernels {
  readonly #context: CardContext;
  readonly #modules = new Map<number, { handle: bigint; path: string }>();
  readonly #kernels = new Map<number, { module: number; words: BigUint64Array }>();
  #nextId = 0;

  constructor(context: CardContext) {
    this.#context = context;
  }

  load(path: string): number {
    const handle = new BigUint64Array(1);
    // So that an earlier fault is not taken for a bad library.
    this.#context.synchronize();
    const result = this.#context.veda.vedaModuleLoad(handle, path);
    if (result === VEDA_ERROR.MODULE_NOT_FOUND) {
      const fix =
        "Build it with `ncc -shared -fpic` for this card, and put the libraries that it needs on VE_LD_LIBRARY_PATH.";
      throw new ChipmuxError("BAD_FILE", `${this.#context.id} cannot load ${path}`, fix);
    }
    this.#context.check(result);
    this.#modules.set(this.#nextId, { handle: handle[0] as bigint, path });
    return this.#nextId++;
  }

  find(module: number, name: string): number {
    const { handle, path } = this.#modules.get(module) as { handle: bigint; path: string };
    const words = new BigUint64Array(2);
    this.#context.synchronize();
    const result = this.#context.veda.vedaModuleGetFunction(words, handle, name);
    if (result !== VEDA_ERROR.FUNCTION_NOT_FOUND) this.#context.check(result);
    // Asked a second time for what is missing, VEDA reports success and gives a null address.
    if (words[0] === 0n) {
      throw new ChipmuxError(
        "BAD_FILE",
        `${path} has no kernel "${name}"`,
        'Check the name. In C++, declare it extern "C".',
      );
    }
    this.#kernels.set(this.#nextId, { module, words });
    return this.#nextId++;
  }

  /** @param result Written at the next synchronization. */
  launch(kernel: number, args: [ParameterType, Bits][], result?: BigInt64Array): void {
    const context = this.#context;
    const { veda } = context;
    const list = new BigUint64Array(1);
    context.check(veda.vedaArgsCreate(list));
    for (const [index, [type, value]] of args.entries()) context.check(veda[SETTERS[type]](list[0], index, value));
    const [address, name] = this.#kernels.get(kernel)?.words ?? [];
    context.check(
      veda.vedaLaunchKernelEx(address, name, STREAM, list[0], DESTROY_ARGS, result ? context.lend(result) : null),
    );
  }

  unload(module: number): void {
    const handle = this.#modules.get(module)?.handle;
    this.#modules.delete(module);
    for (const [id, kernel] of this.#kernels) if (kernel.module === module) this.#kernels.delete(id);
    // VEDA gives one handle for each library, however often it is loaded.
    if ([...this.#modules.values()].some((other) => other.handle === handle)) return;
    this.#context.synchronize();
    this.#context.check(this.#context.veda.vedaModuleUnload(handle));
  }
}
