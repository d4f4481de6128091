import { isMainThread } from "node:worker_threads";
import { ChipmuxError, type ErrorCode, messageOf } from "../../../../common/errors.js";
import { truncate } from "../../../../common/text.js";
import { functionAt, koffi, loadForGood, type NativeFunction, offThread } from "../../../../host/native.js";
import { atThreadEnd } from "../../../../host/thread-end.js";
import { type Step, type Steps, step } from "../../../async/steps.js";
import { EXTENSIONS, FUNCTIONS, LAYOUT_FUNCTIONS } from "./abi.js";
import { ignoreProfilingSignal, setDefault } from "./process.js";
import { addressOf, type Fields, type Pointer, readWords, Struct, type StructType } from "./struct.js";

const TABLE_HEADER_BYTES = 40;
const EXTENSION_HEADER_BYTES = 24;
const VERSION_OFFSET = 32;
const LONGEST_MESSAGE = 1500;

/** Abseil's status codes. */
const RESOURCE_EXHAUSTED = 8;
const UNIMPLEMENTED = 12;
const ERRORS: Record<number, [ErrorCode, string]> = {
  [RESOURCE_EXHAUSTED]: ["OUT_OF_MEMORY", "Dispose of what is no longer needed, or work in smaller parts."],
  [UNIMPLEMENTED]: ["UNSUPPORTED", "Use another dtype or operator, or a newer plugin."],
};
const OTHER_ERROR: [ErrorCode, string] = ["COMPUTE_FAILED", "Check the inputs, and try a newer plugin."];

const ALL_FUNCTIONS = { ...FUNCTIONS, ...LAYOUT_FUNCTIONS };

type Name = keyof typeof ALL_FUNCTIONS;
type FieldOf<Function extends Name> = keyof (typeof ALL_FUNCTIONS)[Function]["words"] & string;
type Arguments<Function extends Name> = Fields<FieldOf<Function>>;

function typeOf<Function extends Name>(name: Function): StructType<FieldOf<Function>> {
  return ALL_FUNCTIONS[name] as StructType as StructType<FieldOf<Function>>;
}

/** A PJRT plugin's table of functions. A plugin is never unloaded. */
export class Plugin {
  static readonly #loaded = new Map<string, Plugin>();

  readonly path: string;
  /** Of its API, such as `0.81`. */
  readonly version: string;
  readonly minorVersion: number;
  /** It is one of XLA's plugins for GPUs, which share their options and their habits. */
  readonly isForGpus: boolean;
  readonly #addresses: Record<string, Pointer | undefined>;
  readonly #functions = new Map<Name, NativeFunction>();
  readonly #scratch = new Struct();
  readonly #scratchAddress = addressOf(this.#scratch);

  /** Starting libtpu reads the environment, once. */
  static start(path: string): Plugin {
    const plugin = Plugin.#loaded.get(path) ?? new Plugin(path);
    Plugin.#loaded.set(path, plugin);
    return plugin;
  }

  private constructor(path: string) {
    this.path = path;
    // XLA would log to stderr every error that it also returns.
    setDefault("TF_CPP_MIN_LOG_LEVEL", "3");
    const table = loadTable(path);
    const [major, minor] = koffi().decode(table, VERSION_OFFSET, "int", 2);
    this.version = `${major}.${minor}`;
    if (major !== 0) throw notAPlugin(path, `it has version ${this.version} of the API, and chipmux knows 0.x`);
    this.minorVersion = minor;
    const extensions = readExtensions(table);
    const layouts = extensions.get(EXTENSIONS.Layouts);
    this.isForGpus = extensions.has(EXTENSIONS.Gpu_Custom_Call);
    this.#addresses = {
      ...readAddresses(table, TABLE_HEADER_BYTES, FUNCTIONS),
      ...(layouts ? readAddresses(layouts, EXTENSION_HEADER_BYTES, LAYOUT_FUNCTIONS) : {}),
    };
    // A plugin names its platform only once it has started, which is too late. libtpu is the one with a profiler and no GPU.
    if (extensions.has(EXTENSIONS.Profiler) && !this.isForGpus) ignoreProfilingSignal();
    this.call("Plugin_Initialize", {});
  }

  has(name: Name): boolean {
    return Boolean(this.#addresses[name]);
  }

  /** The result is overwritten by the next call. */
  call<Function extends Name>(name: Function, fields: Arguments<Function>): Struct<FieldOf<Function>> {
    const args = this.#scratch.fill(typeOf(name), fields);
    const error = this.#function(name)(this.#scratchAddress);
    args.fields = undefined;
    this.#check(error);
    return args;
  }

  /** @returns A function that makes the call. If this is a worker that ends before that, it is made then. */
  owe<Function extends Name>(name: Function, fields: Arguments<Function>): () => void {
    const call = () => void this.call(name, fields);
    if (isMainThread || !this.has(name)) return call;
    const withdraw = this.atThreadEnd(name, Struct.of(typeOf(name), fields).words);
    return () => {
      withdraw();
      call();
    };
  }

  /** Has a call made on this structure if this is a worker that ends first. It gives a function that withdraws the call. */
  atThreadEnd(name: Name, structure: BigUint64Array): () => void {
    return atThreadEnd(this.#addresses[name] as Pointer, structure);
  }

  /** A call that can take a while. */
  slowCall<Function extends Name>(name: Function, fields: Arguments<Function>): Steps<Struct<FieldOf<Function>>> {
    return step(
      () => this.call(name, fields),
      () => this.#callLater(name, fields),
    );
  }

  /** A call whose structure is filled in once, for making it many times, though one at a time. */
  prepare<Function extends Name>(name: Function, fields: Arguments<Function>): Step<void> {
    const args = Struct.of(typeOf(name), fields);
    const [native, address] = [this.#function(name), addressOf(args)];
    return {
      now: () => this.#check(native(address)),
      later: async () => this.#check(await offThread(native, args.words)),
    };
  }

  isReady(event: Pointer): boolean {
    return this.call("Event_IsReady", { event }).number("is_ready") !== 0;
  }

  /** Waits for an event, and throws its failure. */
  *await(event: Pointer): Steps<void> {
    const wait = () => this.call("Event_Await", { event });
    // Asking first saves the hop to another thread.
    yield* step(wait, async () => (this.isReady(event) ? wait() : this.#callLater("Event_Await", { event })));
  }

  /** Waits for an event, and destroys it. */
  *finish(event: Pointer): Steps<void> {
    try {
      yield* this.await(event);
    } finally {
      this.call("Event_Destroy", { event });
    }
  }

  async #callLater<Function extends Name>(
    name: Function,
    fields: Arguments<Function>,
  ): Promise<Struct<FieldOf<Function>>> {
    const args = Struct.of(typeOf(name), fields);
    const error = await offThread<Pointer | null>(this.#function(name), args.words);
    this.#check(error);
    return args;
  }

  #function(name: Name): NativeFunction {
    const known = this.#functions.get(name);
    if (known) return known;
    if (!this.has(name)) {
      const message = `${this.path} has no PJRT_${name}, at version ${this.version} of the API`;
      throw new ChipmuxError("UNSUPPORTED", message, "Install a newer plugin.");
    }
    const result = name === "Error_Destroy" || name === "Error_Message" ? "void" : "void *";
    const bound = functionAt(this.#addresses[name] as Pointer, result, ["void *"]);
    this.#functions.set(name, bound);
    return bound;
  }

  #check(error: Pointer | null): void {
    if (error) throw this.#take(error);
  }

  #take(error: Pointer): ChipmuxError {
    const cause = new Error(this.call("Error_Message", { error }).text("message", "message_size"));
    const status = this.call("Error_GetCode", { error }).number("code");
    // The CPU plugin calls that an internal error.
    const [code, fix] = ERRORS[/Out of memory/.test(cause.message) ? RESOURCE_EXHAUSTED : status] ?? OTHER_ERROR;
    this.call("Error_Destroy", { error });
    // What follows is a trace of the plugin's source, or the lines of Python that an MLIR operation came from.
    const message = cause.message
      .replace(/=== Source Location Trace.*|(?<=\berror: [^\n]*)\n.*/s, "")
      .replace(/\s+/g, " ")
      .trim();
    return new ChipmuxError(code, truncate(message, LONGEST_MESSAGE), fix, { cause });
  }
}

function loadTable(path: string): Pointer {
  try {
    const table = functionAt(loadForGood(path, "GetPjrtApi"), "void *", [])();
    if (table) return table;
    throw new Error("GetPjrtApi gave nothing");
  } catch (error) {
    throw notAPlugin(path, messageOf(error).replace(`${path}: `, ""));
  }
}

/** By type. They form a chain, which starts at the table's second word. */
function readExtensions(table: Pointer): Map<number, Pointer> {
  const extensions = new Map<number, Pointer>();
  for (let [, address] = readWords(table, 2); address; ) {
    const [, type = 0n, next] = readWords(address, 3);
    extensions.set(Number(BigInt.asUintN(32, type)), address);
    address = next;
  }
  return extensions;
}

/** A table starts with its size, and an older plugin's ends before the newer functions. */
function readAddresses(table: Pointer, headerBytes: number, functions: Record<string, { slot: number }>) {
  const [tableBytes] = readWords(table, 1);
  const slots = readWords(table + BigInt(headerBytes), Math.floor((Number(tableBytes) - headerBytes) / 8));
  return Object.fromEntries(Object.entries(functions).map(([name, { slot }]) => [name, slots[slot]]));
}

function notAPlugin(path: string, reason: string): ChipmuxError {
  const fix = "Name a PJRT plugin for this processor, such as libtpu.so, with the libraries that it needs installed.";
  return new ChipmuxError("NO_DRIVER", `${path} cannot be used as a PJRT plugin: ${reason}`, fix);
}
