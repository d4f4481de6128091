import { ChipmuxError, messageOf } from "../../../common/errors.js";
import { functionAt, koffi, loadForGood, type NativeFunction, setenv } from "../../../host/native.js";
import { atThreadEnd } from "../../../host/thread-end.js";

/** `TensorTypeAndShape_HasShape` is the newest entry in use. */
const API_VERSION = 24;

/**
 * The entries of `OrtApi` that we call: the position in the table, and the parameters as p(ointer), s(tring), i(nt) and
 * z (size_t). Each returns an `OrtStatus *` unless another result follows.
 */
const ENTRIES = {
  GetErrorCode: [1, "p", "int"],
  GetErrorMessage: [2, "p", "const char *"],
  DisableTelemetryEvents: [6, "p"],
  CreateSession: [7, "pspp"],
  CreateSessionFromArray: [8, "ppzpp"],
  Run: [9, "ppppzpzp"],
  CreateSessionOptions: [10, "p"],
  DisableMemPattern: [17, "p"],
  DisableCpuMemArena: [19, "p"],
  SetSessionGraphOptimizationLevel: [23, "pi"],
  SetIntraOpNumThreads: [24, "pi"],
  SessionGetInputCount: [30, "pp"],
  SessionGetOutputCount: [31, "pp"],
  SessionGetOverridableInitializerCount: [32, "pp"],
  SessionGetInputTypeInfo: [33, "pzp"],
  SessionGetOutputTypeInfo: [34, "pzp"],
  SessionGetOverridableInitializerTypeInfo: [35, "pzp"],
  SessionGetInputName: [36, "pzpp"],
  SessionGetOutputName: [37, "pzpp"],
  SessionGetOverridableInitializerName: [38, "pzpp"],
  CreateRunOptions: [39, "p"],
  RunOptionsSetTerminate: [46, "p"],
  CreateTensorAsOrtValue: [48, "ppzip"],
  CreateTensorWithDataAsOrtValue: [49, "ppzpzip"],
  GetTensorMutableData: [51, "pp"],
  CastTypeInfoToTensorInfo: [55, "pp"],
  GetOnnxTypeFromTypeInfo: [56, "pp"],
  GetTensorElementType: [60, "pp"],
  GetDimensionsCount: [61, "pp"],
  GetDimensions: [62, "ppz"],
  GetSymbolicDimensions: [63, "ppz"],
  GetTensorTypeAndShape: [65, "pp"],
  GetValueType: [67, "pp"],
  CreateCpuMemoryInfo: [69, "iip"],
  AllocatorFree: [76, "pp"],
  GetAllocatorWithDefaultOptions: [78, "p"],
  GetValue: [80, "pipp"],
  GetValueCount: [81, "pp"],
  CreateValue: [82, "pzip"],
  ReleaseStatus: [93, "p", "void"],
  ReleaseMemoryInfo: [94, "p", "void"],
  ReleaseSession: [95, "p", "void"],
  ReleaseValue: [96, "p", "void"],
  ReleaseRunOptions: [97, "p", "void"],
  ReleaseTypeInfo: [98, "p", "void"],
  ReleaseTensorTypeAndShapeInfo: [99, "p", "void"],
  ReleaseSessionOptions: [100, "p", "void"],
  CastTypeInfoToMapTypeInfo: [103, "pp"],
  CastTypeInfoToSequenceTypeInfo: [104, "pp"],
  GetMapValueType: [106, "pp"],
  GetSequenceElementType: [107, "pp"],
  CreateEnvWithGlobalThreadPools: [119, "ispp"],
  DisablePerSessionThreads: [120, "p"],
  CreateThreadingOptions: [121, "p"],
  ReleaseThreadingOptions: [122, "p", "void"],
  GetStringTensorElementLength: [127, "pzp"],
  GetStringTensorElement: [128, "pzzp"],
  AddSessionConfigEntry: [130, "pss"],
  RunWithBinding: [133, "ppp"],
  CreateIoBinding: [134, "pp"],
  ReleaseIoBinding: [135, "p", "void"],
  BindInput: [136, "psp"],
  BindOutput: [137, "psp"],
  BindOutputToDevice: [138, "psp"],
  GetBoundOutputValues: [140, "pppp"],
  CreateAndRegisterAllocator: [144, "ppp"],
  SetGlobalIntraOpNumThreads: [147, "pi"],
  SetGlobalInterOpNumThreads: [148, "pi"],
  CreateArenaCfg: [156, "ziiip"],
  ReleaseArenaCfg: [157, "p", "void"],
  AddRunConfigEntry: [165, "pss"],
  HasValue: [192, "pp"],
  CastTypeInfoToOptionalTypeInfo: [250, "pp"],
  GetOptionalContainedTypeInfo: [251, "pp"],
  GetResizedStringTensorElementBuffer: [252, "pzzp"],
  TensorTypeAndShape_HasShape: [390, "p", "bool"],
} as const;

const PARAMETERS = { p: "void *", s: "const char *", i: "int", z: "size_t" };
const LOG_FATAL_ONLY = 4;
const NOT_IMPLEMENTED = 9;

export type Pointer = bigint;
export type Status = Pointer | null;
type Functions = Record<keyof typeof ENTRIES, NativeFunction>;
export type Release = Extract<keyof Functions, `Release${string}`>;

/** ONNX Runtime's C API, with the objects of which a process has one. None of them is ever released. */
export class Ort {
  readonly version: string;
  readonly api: Functions;
  readonly env: Pointer;
  readonly allocator: Pointer;
  readonly cpuMemory: Pointer;
  readonly #table: Pointer;
  readonly #addresses: Partial<Record<keyof Functions, Pointer>> = {};
  readonly #out = new BigUint64Array(1);

  /** @param threads The size of the pool that sessions share. The first thread to get here decides it. */
  constructor(library: string, threads: number) {
    // The only switch that precedes the first event. It is set in C, since a worker's `process.env` is a copy.
    setenv("ORT_DISABLE_TELEMETRY", "1");
    const base = functionAt(loadApiBase(library), "void *", [])();
    this.#table = functionAt(entryOf(base, 0), "void *", ["uint32_t"])(API_VERSION);
    this.version = functionAt(entryOf(base, 1), "const char *", [])();
    this.api = Object.fromEntries(
      Object.entries(ENTRIES).map(([name, [, letters, result = "void *"]]) => {
        const parameters = [...letters].map((letter) => PARAMETERS[letter as keyof typeof PARAMETERS]);
        return [name, functionAt(this.addressOf(name as keyof Functions), result, parameters)];
      }),
    ) as Functions;

    const { api } = this;
    const pool = this.get(api.CreateThreadingOptions);
    this.check(api.SetGlobalIntraOpNumThreads(pool, threads));
    this.check(api.SetGlobalInterOpNumThreads(pool, 1));
    // Every error also comes back as a status, so none need be logged.
    this.env = this.get(api.CreateEnvWithGlobalThreadPools, LOG_FATAL_ONLY, "chipmux", pool);
    api.ReleaseThreadingOptions(pool);
    this.check(api.DisableTelemetryEvents(this.env));
    this.allocator = this.get(api.GetAllocatorWithDefaultOptions);
    this.cpuMemory = this.get(api.CreateCpuMemoryInfo, 0, 0);
  }

  addressOf(name: keyof Functions): Pointer {
    this.#addresses[name] ??= entryOf(this.#table, ENTRIES[name][0]);
    return this.#addresses[name];
  }

  /** @returns A function that releases the object. If this is a worker that ends before that, it is released then. */
  owe(release: Release, object: Pointer): () => void {
    const withdraw = atThreadEnd(this.addressOf(release), object);
    return () => {
      withdraw();
      this.api[release](object);
    };
  }

  /** Calls a function whose last parameter receives a pointer or a count. */
  get(native: NativeFunction, ...args: unknown[]): Pointer {
    this.#out[0] = 0n;
    this.check(native(...args, this.#out));
    return this.#out[0];
  }

  count(native: NativeFunction, ...args: unknown[]): number {
    return Number(this.get(native, ...args));
  }

  check(status: Status): void {
    if (status) throw this.errorOf(status);
  }

  /** Releases the status. */
  errorOf(status: Pointer): ChipmuxError {
    const code = this.api.GetErrorCode(status);
    const cause = new Error(this.api.GetErrorMessage(status));
    this.api.ReleaseStatus(status);
    const message = withoutSourceLocations(cause.message);
    const error = (...[name, fix]: [ChipmuxError["code"], string]) => new ChipmuxError(name, message, fix, { cause });
    if (code === NOT_IMPLEMENTED) return error("UNSUPPORTED", "Export the model with other operators or dtypes.");
    if (/bad_alloc|Failed to allocate/.test(message)) return error("OUT_OF_MEMORY", "Use smaller inputs.");
    if (/OrtValue shape verification|invalid dimensions for output|pre-allocated output/i.test(message)) {
      return error("SHAPE_MISMATCH", "Allocate the output in the shape that these inputs give; `infer` reports it.");
    }
    return error("COMPUTE_FAILED", "Check the shapes and values of the inputs.");
  }
}

function entryOf(table: Pointer, slot: number): Pointer {
  return koffi().decode(table, 8 * slot, "void *");
}

function loadApiBase(library: string): Pointer {
  try {
    return loadForGood(library, "OrtGetApiBase");
  } catch (error) {
    const fix =
      "It needs x86-64 or arm64 with glibc 2.28 and libstdc++. If the file is missing, install chipmux again.";
    throw new ChipmuxError("NO_DRIVER", `ONNX Runtime would not load: ${messageOf(error)}`, fix, { cause: error });
  }
}

/**
 * The runtime's messages quote a file, a line, a C++ function and the condition that was false. For a Div that a guard has
 * added, only the node's name is kept, since that is the guard's own message.
 */
function withoutSourceLocations(message: string): string {
  return message
    .replace(/\S+\.(?:cc|h|cpp):\d+ (?:\S.*? was false\. |(?:\S+ ){0,2}?\S*::\S*\(.*?\)\S*(?: const)? |\w+ )?/g, "")
    .replace(/Non-zero status code returned while running (\S+) node\. Name:'(.*?)' Status Message:/g, "$1 node $2:")
    .replace(/\[ONNXRuntimeError\] : \d+ : \w+ : |Load model from .*? failed:/g, "")
    .replace(/ :/g, ":")
    .replace(/Div node (.*?) \(at byte \d+\): Integer division by zero/, "$1")
    .replace(/\s+/g, " ")
    .trim();
}
