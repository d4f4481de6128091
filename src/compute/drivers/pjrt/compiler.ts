import { PbfWriter } from "pbf";
import { ChipmuxError, messageOf } from "../../../common/errors.js";
import { functionAt, readMemory } from "../../../host/native.js";
import type { Steps } from "../../async/steps.js";
import { type Field, type Pointer, STRUCT_SIZES, Struct, sized } from "./abi.js";
import type { PjrtDevice } from "./client.js";
import type { DiskCache } from "./disk-cache.js";
import type { Plugin } from "./plugin.js";
import { type CompiledProgram, formatProgramFile, parseProgramFile, sha256 } from "./program-file.js";

/** XLA's CompileOptionsProto. The numbers are its fields. */
function compileOptions(platform: string, ordinal?: number, switchedOff: readonly string[] = []): Uint8Array {
  const out = new PbfWriter();
  const message = (field: number, write: () => void) => out.writeMessage(field, write, undefined);
  // One replica and one partition. A plugin aborts the process if these are left out.
  message(3, () => {
    // The GPU that the compiler tries kernels on. It would otherwise be the first, which may not be ours.
    if (ordinal !== undefined) out.writeVarintField(1, ordinal);
    out.writeVarintField(4, 1);
    out.writeVarintField(5, 1);
  });
  // Portable between the devices of a client.
  out.writeBooleanField(4, true);
  // With this default, which JAX overrides too, minimum and maximum lose a NaN.
  for (const flag of platform === "cpu" ? ["xla_cpu_enable_fast_min_max", ...switchedOff] : switchedOff) {
    message(7, () => {
      out.writeStringField(1, flag);
      message(2, () => out.writeBooleanField(2, false));
    });
  }
  return out.finish();
}

/** The three fields that describe a compilation. */
export function compilation(
  code: Uint8Array,
  platform: string,
  ordinal?: number,
  switchedOff?: readonly string[],
): Field[] {
  // Some editors start a text with a byte order mark, which MLIR does not know.
  const text = code[0] === 0xef ? new TextDecoder().decode(code) : code;
  return [
    new Struct(STRUCT_SIZES.Program, [...sized(text), ...sized("mlir")]),
    ...sized(compileOptions(platform, ordinal, switchedOff)),
  ];
}

export function* serialize(plugin: Plugin, executable: Pointer): Steps<Uint8Array> {
  const made = yield* plugin.slowCall("Executable_Serialize", executable);
  const bytes = new Uint8Array(readMemory(made.pointer(1), made.number(2)));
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
  readonly #switchedOff: readonly string[];
  readonly #identity: string;

  /** @param switchedOff Flags of XLA's. */
  constructor(device: PjrtDevice, cache: DiskCache, switchedOff: readonly string[] = []) {
    this.#switchedOff = switchedOff;
    this.#device = device;
    this.#cache = cache;
    this.#identity = `${device.compilerIdentity} ${compileOptions(device.client.platform, undefined, switchedOff)}`;
  }

  *compile(code: Uint8Array): Steps<Pointer> {
    const { plugin, client, kind, ordinal } = this.#device;
    const key = yield* sha256(Buffer.from(`${this.#identity} ${yield* sha256(code)}`));
    const cached = yield* this.#cache.read(key);
    // A damaged entry is replaced below.
    const restored = cached && (yield* unlessRefused(this.#restoreFile(cached)));
    if (restored) return restored;

    const loaded = (yield* plugin.slowCall(
      "Client_Compile",
      client.handle,
      ...compilation(code, client.platform, ordinal, this.#switchedOff),
    )).pointer(4);
    const executable = yield* unlessRefused(withExecutable(plugin, loaded, (each) => serialize(plugin, each)));
    if (executable)
      yield* this.#cache.write(key, yield* formatProgramFile({ platform: client.platform, device: kind, executable }));
    return loaded;
  }

  *restore({ platform, device, executable }: CompiledProgram): Steps<Pointer> {
    const { plugin, client, kind, ordinal } = this.#device;
    if (platform !== client.platform || device !== kind) {
      throw new ChipmuxError(
        "UNSUPPORTED",
        `it was compiled for ${device}, but this is ${kind}`,
        "Compile it for this device.",
      );
    }
    // The options that it was saved with name the GPU that it was compiled on.
    const options = ordinal === undefined ? [] : sized(compileOptions(platform, ordinal, this.#switchedOff));
    const fields = [client.handle, ...sized(executable), 0, ...options];
    return (yield* plugin.slowCall("Executable_DeserializeAndLoad", ...fields)).pointer(3);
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
  const advice = /FFI handler|Custom emitter|custom call/.test(message)
    ? 'Export it for this platform, as with platforms=["tpu"], and without callbacks or jaxlib\'s own kernels.'
    : "Export it again, for one device and with fixed shapes. A newer JAX may need a newer plugin.";
  return new ChipmuxError("BAD_MODEL", message, advice, { cause });
}
