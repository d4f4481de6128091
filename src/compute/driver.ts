import type { Environment } from "../host/host.js";
import type { DType, TypedArray } from "./array/dtype.js";
import type { Spec } from "./array/shape.js";
import type { ModelMetadata, ModelValue, ValueInfo } from "./array/values.js";
import type { Graph } from "./graph/node.js";
import type { NpuOptions, Placement } from "./npu-options.js";

// The one interface beneath the compute library. A driver moves bytes and runs executables, and nothing more. The core has
// checked every shape and dtype, keeps everything alive for as long as a call uses it, and frees nothing twice. A driver
// fails with a ChipmuxError, and never turns to another device.

export interface Driver {
  /** The kind of device that it computes on. */
  kind: string;
  /** Its devices are not among those that chipmux lists and leases. */
  needsNoLease?: true;
  /** Its runtime keeps a device until the process ends, so the lease lasts that long too. */
  isPermanent?: true;
  /** Any number of runtimes in one process can use a device, so one that only this process has open is not busy. */
  isShareable?: true;
  /** The path of the runtime library, for a kind whose ids mean a different device with each library. */
  libraryOf?(target: Target): string;
  /**
   * Throws `NO_DRIVER` if a library that it needs is missing, without touching the device. It is asked before a device is
   * reported as unusable, since choosing another would not help. `open` must check for itself.
   */
  checkLibraries?(target: Target): void;
  /** Called once the device is leased. */
  open(target: Target): Backend;
}

export interface Target {
  id: string;
  /** The environment that a job with this device's lease would get. */
  env: Environment;
  /** The path of a runtime library that the caller has named. */
  plugin?: string;
  lease?: LeaseFacts;
}

export interface LeaseFacts {
  /** The device's PCI address. */
  pci?: string;
  /** The PCI addresses of the lease's other devices, except any that it has passed on to a nested lease. */
  otherPci?: string[];
  /** Every device of the lease, since a runtime may take them all. */
  devices: string[];
  /** The other processes of the job that are using one of them. */
  holders: { device: string; pid: number; user: string; command: string }[];
}

/** What a driver offers on one open device. */
export interface Backend {
  /** Such as `ONNX Runtime 1.31.1`. */
  runtime: string;
  /** How many asynchronous calls it takes at once. */
  concurrency: number;
  pinned: PinnedAllocator;
  models?: Models;
  tensors?: Tensors;
  modules?: Modules;
  /** Opens a mesh. It is called on the first member, every member has it too, and the members outlast the mesh. */
  join?(members: readonly Member[]): Backend;
  /** A mesh must have this. */
  shards?: Shards;
  /** The figures once the operations so far have run. */
  memory?(): Promise<MemoryFigures>;
  /** @param onClosed Called once the device has been let go of, which may take a moment. */
  close(onClosed: () => void): void;
}

export interface Member {
  id: string;
  backend: Backend;
}

/** Splits buffers along an axis, over all the devices of a mesh. `Tensors.upload` replicates them instead. */
export interface Shards<Buffer extends DeviceBuffer = DeviceBuffer> {
  uploadAlong(spec: Spec, data: TypedArray, axis: number): Buffer;
  /** Without an axis, the copy is replicated. */
  copyAlong(buffer: Buffer, axis: number | undefined): Buffer;
  /** Into how many parts each axis is cut. It blocks until the operation that makes the buffer has started. */
  partsOf(buffer: Buffer): readonly number[];
}

export interface MemoryFigures {
  totalBytes: number;
  /** In this process's tensors. */
  allocatedBytes: number;
  /** What this process has taken of the total: its tensors, and freed memory that is kept for the next ones. */
  reservedBytes: number;
}

/** The device works on the pages themselves, transfers them directly, or gets a copy by way of another buffer. */
export type MemoryAccess = "shared" | "dma" | "staged";

export interface PinnedAllocator {
  dtypes: readonly DType[];
  /** How the device reaches a block that is a model's input, and one that is its output. */
  access: MemoryAccess;
  outputAccess: MemoryAccess;
  allocate(spec: Spec): PinnedBlock;
}

/** Page-aligned, zeroed host memory. */
export interface PinnedBlock {
  address: bigint;
  locked: boolean;
  access: MemoryAccess;
  /** Gives the memory back. Its addresses stay valid, since one of Node's threads may still be using them. */
  release(): void;
  /** Gives the addresses back too. It comes after `release`, if ever, and possibly after the device has closed. */
  unmap(): void;
}

/** `pjrt` is an executable that a PJRT plugin has serialized. */
export type ModelFormat = "onnx" | "stablehlo" | "pjrt" | "mxq";
export type ModelSource = { format: ModelFormat; name: string; size: number } & (
  | { path: string }
  | { bytes: Uint8Array }
);

/** A contiguous array in a device's memory. Each driver has its own class for it, and tensors and models share them. */
export interface DeviceBuffer {
  readonly spec: Spec;
}

/** On a device that runs models, a value on the host may take the place of a buffer. */
export type Value<Buffer extends DeviceBuffer = DeviceBuffer> = Buffer | ModelValue;

export function isBuffer<Buffer extends DeviceBuffer>(value: Value<Buffer>): value is Buffer {
  return value !== null && "spec" in value;
}

export interface RunOptions {
  /** Give the outputs as values on the host, rather than as new buffers. */
  toHost?: boolean;
  /** The positions of the outputs to give, each once. The default is all. */
  outputs?: readonly number[];
  /** The positions of buffers that the caller will only free. If one has no other use, an output may take its memory. */
  donated?: readonly number[];
  /** The run may give up early once it aborts. */
  signal?: AbortSignal;
}

/**
 * What a driver makes of a graph or a model. A run comes after the operations that make its inputs, which then stay as
 * they are.
 */
export interface Executable<Buffer extends DeviceBuffer = DeviceBuffer> {
  run(inputs: readonly Value<Buffer>[], options: RunOptions): Promise<Value<Buffer>[]>;
  /** Without options, this is an ordinary operation: it takes only buffers, and may return before it has run. */
  runSync(inputs: readonly Value<Buffer>[], options?: RunOptions): Value<Buffer>[];
  /** Compiles now, for a driver that would otherwise do so at the first run. */
  prepare?(): Promise<void>;
  free(): void;
}

/** What a mesh splits of an ONNX model. */
export type ModelSplit = "batch" | "weights";

export interface Models {
  formats: readonly ModelFormat[];
  load(source: ModelSource, options: NpuOptions & { threads?: number; shard?: ModelSplit }): Promise<LoadedModel>;
}

export interface LoadedModel<Buffer extends DeviceBuffer = DeviceBuffer> extends Executable<Buffer> {
  inputs: ValueInfo[];
  /** Inputs with a default. The list for a run may go on with a value for each, where null keeps the default. */
  overridableInputs?: ValueInfo[];
  outputs: ValueInfo[];
  /** The runtime can safely be given any shape for an input that is declared as a scalar. */
  scalarsTakeAnyShape?: true;
  placement?: Placement;
  metadata?: ModelMetadata;
  /** The size of the weights that lie in other files than the model. */
  externalBytes?: number;
  /**
   * Prepares for many runs on the same pinned memory.
   * @param overridden Which of `overridableInputs` are given. Their memory is at the end of `inputs`.
   */
  bind(
    inputs: readonly PinnedArgument[],
    outputs: readonly PinnedArgument[],
    overridden?: readonly ValueInfo[],
  ): Binding;
}

export interface PinnedArgument {
  spec: Spec;
  block: PinnedBlock;
}

/** A model tied to some pinned memory. Its runs never overlap. Once that memory is released, it is only freed. */
export interface Binding {
  run(signal?: AbortSignal): Promise<void>;
  runSync(): void;
  free(): void;
}

/** Operations take effect in the order of the calls, though they may return before that. No tensor's buffer is empty. */
export interface Tensors<Buffer extends DeviceBuffer = DeviceBuffer> {
  dtypes: readonly DType[];
  /** A graph may have `sliceAt`, so that views at different offsets can share one. */
  slicesAtOperands: boolean;
  /** Copies `data` before it returns. */
  upload(spec: Spec, data: TypedArray): Buffer;
  /** The contents as of this call, even if the buffer is then written or freed. */
  download(buffer: Buffer): Promise<TypedArray>;
  downloadSync(buffer: Buffer): TypedArray;
  /** The elements from `offset` on, in another shape. It is not used again once `buffer` is written or freed. */
  window(buffer: Buffer, offset: number, spec: Spec): Buffer;
  /**
   * Overwrites elements from `offset` on. Returns `target`, or a replacement for it after freeing it. If `source` has
   * failed, nothing is lost: either this throws, or the old elements stay and the next use of them reports the failure.
   */
  write(target: Buffer, offset: number, source: Buffer): Buffer;
  /** Frees `old`, which `next` replaces. They have the same spec. If `next` has failed, nothing is lost, as in `write`. */
  supersede(old: Buffer, next: Buffer): void;
  /**
   * Adds a use of the buffer, which another `free` ends. Until then its elements stay as they are, whatever is written.
   * A device that also runs models must have this.
   */
  retain?(buffer: Buffer): void;
  free(buffer: Buffer): void;
  /**
   * Throws `UNSUPPORTED` for a node that the device cannot compute. A run may write over a buffer of the graph's `state`
   * that nothing else holds, so the caller must `supersede` it. If the run fails, the buffer has at most the writes that
   * were made before the node that failed.
   */
  compile(graph: Graph): Executable<Buffer>;
  synchronize(): Promise<void>;
}

/** A `pointer` is a tensor's address on the device, and a `deviceptr` is the runtime's own handle on that memory. */
export type ParameterType = "pointer" | "deviceptr" | `${"int" | "uint"}${8 | 16 | 32 | 64}` | "float32" | "float64";

/** A tensor comes as its buffer, or as null if it is empty. */
export type KernelArgument = [type: ParameterType, value: DeviceBuffer | null | number | bigint];

/** The user's own device code. It runs in order with the tensor operations. */
export interface Modules {
  /** @param path Absolute, and of a file that exists. */
  load(path: string): Promise<LoadedModule>;
}

export interface LoadedModule {
  find(name: string): Promise<EntryPoint>;
  /** Launches before this call still run. */
  free(): void;
}

interface EntryPoint {
  launch(args: KernelArgument[]): void;
  /** Launches it at once, and gives the integer that it returns. */
  call(args: KernelArgument[]): Promise<bigint>;
}
