import { statSync } from "node:fs";
import { cpus } from "node:os";
import { ChipmuxError, messageOf } from "../../../common/errors.js";
import { functionAt, readMemory } from "../../../host/native.js";
import { share } from "../../async/lifetime.js";
import type { Steps } from "../../async/steps.js";
import { STRUCTS } from "./api/abi.js";
import type { Plugin } from "./api/plugin.js";
import { type Pointer, Struct, sized } from "./api/struct.js";
import { XLA } from "./api/xla-schema.js";
import type { Client } from "./client.js";
import type { DiskCache } from "./disk-cache.js";
import { Program } from "./program.js";
import { type CompiledProgram, formatProgramFile, parseProgramFile, sha256 } from "./program-file.js";
import { type Interface, readInterface } from "./signature.js";

/** The kind of device to compile for. */
export interface CompilerTarget {
  kind: string;
  /** The GPU that the compiler tries kernels on. It would otherwise be the first, which may not be ours. */
  ordinal?: number;
  /** The ids of the devices of a mesh, in its order. */
  mesh?: readonly number[];
}

/** How a program is partitioned over a mesh. */
export interface Partitioning {
  /** Whether XLA may choose the sharding of each output. One entry stands for all. */
  freeOutputs?: readonly boolean[];
  usesShardy?: boolean;
  /** Throws if what the compiler has made is of no use. */
  check?(made: Interface): void;
}

/** @param switchedOff Flags of XLA's. */
export function compileOptions(
  platform: string,
  { ordinal, mesh }: Omit<CompilerTarget, "kind"> = {},
  switchedOff: readonly string[] = [],
  { freeOutputs, usesShardy }: Partitioning = {},
): Uint8Array {
  // With this default, which JAX overrides too, minimum and maximum lose a NaN.
  const flags = platform === "cpu" ? ["xla_cpu_enable_fast_min_max", ...switchedOff] : switchedOff;
  const partitions = mesh?.length ?? 1;
  const assignment = mesh && { replicas: 1, partitions, devices: mesh.map((id) => ({ ids: [id] })) };
  const spmd = assignment && { usesSpmd: true, assignment, freeOutputs, usesShardy };
  return XLA.encode("CompileOptions", {
    // A plugin aborts the process if the counts are left out.
    buildOptions: { deviceOrdinal: ordinal, replicas: 1, partitions, ...spmd },
    isPortable: !mesh,
    flags: flags.map((name) => ({ name, override: { boolean: false } })),
  });
}

/** The fields that describe a compilation. */
export function compilation(code: Uint8Array, options: Uint8Array) {
  // Some editors start a text with a byte order mark, which MLIR does not know.
  const text = code[0] === 0xef ? new TextDecoder().decode(code) : code;
  return {
    program: Struct.of(STRUCTS.Program, { ...sized("code", text), ...sized("format", "mlir") }),
    ...sized("compile_options", options),
  };
}

export function* serialize(plugin: Plugin, executable: Pointer): Steps<Uint8Array> {
  const made = yield* plugin.slowCall("Executable_Serialize", { executable });
  const bytes = new Uint8Array(readMemory(made.pointer("serialized_bytes"), made.number("serialized_bytes_size")));
  functionAt(made.pointer("serialized_executable_deleter"), "void", ["void *"])(made.pointer("serialized_executable"));
  return bytes;
}

/** Lends the part of a loaded executable that can be examined. */
export function* withExecutable<T>(plugin: Plugin, loaded: Pointer, use: (executable: Pointer) => Steps<T>): Steps<T> {
  const executable = plugin.call("LoadedExecutable_GetExecutable", { loaded_executable: loaded }).pointer("executable");
  try {
    return yield* use(executable);
  } finally {
    plugin.call("Executable_Destroy", { executable });
  }
}

/** Each client's programs that are in use, by their compiler's identity and their text. */
const programsByClient = new WeakMap<Client, Map<string, Program>>();

/** Turns StableHLO into a client's programs, by way of the cache. */
export class Compiler {
  readonly #client: Client;
  readonly #target: CompilerTarget;
  readonly #cache: DiskCache;
  readonly #switchedOff: readonly string[];
  /** Everything but the program and its options that decides what the compiler makes. */
  readonly #identity: string;
  readonly #programs: Map<string, Program>;

  constructor(client: Client, target: CompilerTarget, cache: DiskCache, switchedOff: readonly string[] = []) {
    this.#client = client;
    this.#target = target;
    this.#cache = cache;
    this.#switchedOff = switchedOff;
    this.#identity = identityOf(client, target);
    this.#programs = programsByClient.get(client) ?? new Map();
    programsByClient.set(client, this.#programs);
  }

  /** The caller gets one of its `uses`. The chips of a host thus compile and load a program once between them. */
  programOf(text: string, partitioning?: Partitioning): Program {
    return share(this.#programs, this.#keyOf(partitioning) + text, (forget) => {
      const load = () => this.#compileAs(program, Buffer.from(text), partitioning);
      const program: Program = new Program(this.#client.plugin, load, forget);
      return program;
    });
  }

  *#compileAs(program: Program, code: Uint8Array, partitioning: Partitioning | undefined): Steps<Pointer> {
    const { plugin } = this.#client;
    const loaded = yield* this.compile(code, partitioning);
    if (!partitioning) return loaded;
    try {
      const made = yield* withExecutable(plugin, loaded, (executable) => readInterface(plugin, executable, true));
      partitioning.check?.(made);
      program.shardings = made.shardings;
      return loaded;
    } catch (error) {
      plugin.call("LoadedExecutable_Destroy", { executable: loaded });
      throw error;
    }
  }

  *compile(code: Uint8Array, partitioning?: Partitioning): Steps<Pointer> {
    const { plugin, handle, platform } = this.#client;
    const key = yield* sha256(Buffer.from(`${this.#keyOf(partitioning)} ${yield* sha256(code)}`));
    const cached = yield* this.#cache.read(key);
    // A damaged entry is replaced below.
    const restored = cached && (yield* unlessRefused(this.#restoreFile(cached, partitioning)));
    if (restored) return restored;

    const options = this.#optionsFor(this.#target, partitioning);
    const made = yield* plugin.slowCall("Client_Compile", { client: handle, ...compilation(code, options) });
    const loaded = made.pointer("executable");
    const executable = yield* unlessRefused(withExecutable(plugin, loaded, (each) => serialize(plugin, each)));
    if (executable)
      yield* this.#cache.write(key, yield* formatProgramFile({ platform, device: this.#target.kind, executable }));
    return loaded;
  }

  *restore({ platform, device, executable }: CompiledProgram, partitioning?: Partitioning): Steps<Pointer> {
    const client = this.#client;
    const { kind, ordinal } = this.#target;
    if (platform !== client.platform || device !== kind) {
      throw new ChipmuxError(
        "UNSUPPORTED",
        `it was compiled for ${device}, but this is ${kind}`,
        "Compile it for this device.",
      );
    }
    const made = yield* client.plugin.slowCall("Executable_DeserializeAndLoad", {
      client: client.handle,
      ...sized("serialized_executable", executable),
      // The options that it was saved with name the GPU that it was compiled on.
      ...(ordinal !== undefined &&
        sized("overridden_serialized_compile_options", this.#optionsFor(this.#target, partitioning))),
    });
    return made.pointer("loaded_executable");
  }

  *#restoreFile(bytes: Uint8Array, partitioning: Partitioning | undefined): Steps<Pointer> {
    return yield* this.restore(yield* parseProgramFile(bytes), partitioning);
  }

  #optionsFor(target: Omit<CompilerTarget, "kind">, partitioning: Partitioning | undefined): Uint8Array {
    return compileOptions(this.#client.platform, target, this.#switchedOff, partitioning);
  }

  /** Any GPU can load what another has compiled, but a partitioned program names its devices. */
  #keyOf(partitioning: Partitioning | undefined): string {
    return `${this.#identity} ${this.#optionsFor({ mesh: this.#target.mesh }, partitioning)}`;
  }
}

/** Some plugins give no version of their own, so their file counts too. */
function identityOf({ plugin, version, isHost }: Client, { kind }: CompilerTarget): string {
  const { size, mtimeMs } = statSync(plugin.path);
  const { XLA_FLAGS, LIBTPU_INIT_ARGS } = process.env;
  const processor = isHost && cpus()[0]?.model;
  return JSON.stringify([version, plugin.version, size, mtimeMs, kind, processor, XLA_FLAGS, LIBTPU_INIT_ARGS]);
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
    : "Export it again, with fixed shapes. A newer JAX may need a newer plugin.";
  return new ChipmuxError("BAD_MODEL", message, advice, { cause });
}
