import { ChipmuxError, messageOf } from "../../../common/errors.js";
import { functionAt, koffi } from "../../../host/native.js";
import { type Field, type Pointer, STRUCT_SIZES, Struct, sized } from "./abi.js";
import type { PjrtDevice } from "./client.js";
import type { DiskCache } from "./disk-cache.js";
import type { Plugin } from "./plugin.js";
import { type CompiledProgram, formatProgramFile, parseProgramFile, sha256 } from "./program-file.js";
import type { Steps } from "./steps.js";

/**
 * XLA's CompileOptionsProto for one replica and one partition, portable between the devices of a client. A plugin aborts
 * the process if those two are left out.
 */
const OPTIONS = Uint8Array.of(0x1a, 0x04, 0x20, 0x01, 0x28, 0x01, 0x20, 0x01);

/** The three fields that describe a compilation. */
export function compilation(code: Uint8Array): Field[] {
  // Some editors start a text with a byte order mark, which MLIR does not know.
  const text = code[0] === 0xef ? new TextDecoder().decode(code) : code;
  return [new Struct(STRUCT_SIZES.Program, [...sized(text), ...sized("mlir")]), ...sized(OPTIONS)];
}

export function* serialize(plugin: Plugin, executable: Pointer): Steps<Uint8Array> {
  const made = yield* plugin.slowCall("Executable_Serialize", executable);
  const bytes = new Uint8Array(koffi().view(made.pointer(1), made.number(2)).slice(0));
  functionAt(made.pointer(4), "void", ["void *"])(made.pointer(3));
  return bytes;
}

/** Lends the part of a loaded executable that can be examined. */
export function* withExecutable<T>(plugin: Plugin, loaded: Pointer, use: (executable: Pointer) => Steps<T>): Steps<T> {
  const executable = plugin.call("LoadedExecutable_GetExecutable", loaded).pointer(1);
  try {
    return yield* use(executable);
  } finally {
    plugin.call("Executable_Destroy", executable);
  }
}

/** Turns StableHLO into loaded executables for one device, by way of the cache. */
export class Compiler {
  readonly #device: PjrtDevice;
  readonly #cache: DiskCache;
  readonly #identity: string;

  constructor(device: PjrtDevice, cache: DiskCache) {
    this.#device = device;
    this.#cache = cache;
    this.#identity = device.compilerIdentity;
  }

  *compile(code: Uint8Array): Steps<Pointer> {
    const { plugin, client, kind } = this.#device;
    const key = yield* sha256(Buffer.from(`${this.#identity} ${OPTIONS} ${yield* sha256(code)}`));
    const cached = yield* this.#cache.read(key);
    // A damaged entry is replaced below.
    const restored = cached && (yield* unlessRefused(this.#restoreFile(cached)));
    if (restored) return restored;

    const loaded = (yield* plugin.slowCall("Client_Compile", client.handle, ...compilation(code))).pointer(4);
    const executable = yield* unlessRefused(withExecutable(plugin, loaded, (each) => serialize(plugin, each)));
    if (executable)
      yield* this.#cache.write(key, yield* formatProgramFile({ platform: client.platform, device: kind, executable }));
    return loaded;
  }

  *restore({ platform, device, executable }: CompiledProgram): Steps<Pointer> {
    const { plugin, client, kind } = this.#device;
    if (platform !== client.platform || device !== kind) {
      throw new ChipmuxError(
        "UNSUPPORTED",
        `it was compiled for ${device}, but this is ${kind}`,
        "Compile it for this device.",
      );
    }
    return (yield* plugin.slowCall("Executable_DeserializeAndLoad", client.handle, ...sized(executable))).pointer(3);
  }

  *#restoreFile(bytes: Uint8Array): Steps<Pointer> {
    return yield* this.restore(yield* parseProgramFile(bytes));
  }
}

function* unlessRefused<T>(steps: Steps<T>): Steps<T | undefined> {
  try {
    return yield* steps;
  } catch (error) {
    if (error instanceof ChipmuxError) return undefined;
    throw error;
  }
}

/** Says which model the plugin has refused. */
export function refusal(name: string, error: unknown): ChipmuxError {
  const { code = "COMPUTE_FAILED", fix = "", cause = error } = error instanceof ChipmuxError ? error : {};
  const message = `cannot load ${name}: ${messageOf(error)}`;
  if (code !== "COMPUTE_FAILED") return new ChipmuxError(code, message, fix, { cause });
  const advice = "Export it again, for one device and with fixed shapes. A newer JAX may need a newer plugin.";
  return new ChipmuxError("BAD_MODEL", message, advice, { cause });
}
