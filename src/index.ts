export type { Duration } from "./common/duration.js";
export { ChipmuxError, type ErrorCode } from "./common/errors.js";
export { Accelerator, type AcceleratorOptions } from "./compute/accelerator.js";
export type { DType, TypedArray } from "./compute/array/dtype.js";
export type { HostArray, ModelMetadata, ModelValue, Quantization, ValueInfo } from "./compute/array/values.js";
export type { Capabilities } from "./compute/device-handle.js";
export type { MemoryAccess, MemoryFigures, ModelFormat, ModelSplit, ParameterType } from "./compute/driver.js";
export type { DeviceKernel, KernelModule } from "./compute/kernels/module.js";
export { Mesh } from "./compute/mesh.js";
export {
  type ForwardOptions,
  type InferOptions,
  type LaunchOptions,
  Model,
  type ModelInput,
  type PinnedArguments,
} from "./compute/model/model.js";
export type { CoreMode, NpuOptions, Placement } from "./compute/npu-options.js";
export { PinnedMemory } from "./compute/pinned/memory.js";
export { type LoadSafetensorsOptions, loadSafetensors, readSafetensorsMetadata } from "./compute/safetensors/load.js";
export { type SaveSafetensorsOptions, saveSafetensors } from "./compute/safetensors/save.js";
export { cat, einsum, stack, where } from "./compute/tensor/functions.js";
export { grad, valueAndGrad } from "./compute/tensor/grad.js";
export { type JitOptions, type Jitted, jit } from "./compute/tensor/jit.js";
export { scope } from "./compute/tensor/scope.js";
export { type Extremes, Tensor } from "./compute/tensor/tensor.js";
export type { Sharding, TensorData, TensorOptions, ToOptions } from "./compute/tensor/types.js";
export { diagnose } from "./doctor/diagnose.js";
export type { CheckResult, DiagnoseOptions, Diagnosis, Verdict } from "./doctor/types.js";
export { listJobs } from "./history/list-jobs.js";
export type {
  AttemptInfo,
  JobInfo,
  JobList,
  JobQuery,
  JobState,
  SweepInfo,
  Usage,
  UsageQuery,
  UsageRow,
} from "./history/types.js";
export { readUsage } from "./history/usage.js";
export type {
  Environment,
  Host,
  Ioctl,
  Listener,
  NativeLibrary,
  NodeUser,
  PciFunction,
} from "./host/host.js";
export { listDevices, listQueue } from "./inventory/list.js";
export type {
  Device,
  DeviceList,
  Holder,
  LeaseInfo,
  ListOptions,
  QueueList,
  RuntimeLock,
  WaiterInfo,
} from "./inventory/types.js";
export { type RunOptions, type RunResult, run } from "./job/run.js";
export { type Lease, lease } from "./lease/lease.js";
export type { LeaseOptions, WaitStatus } from "./lease/options.js";
export {
  type Difference,
  diagnoseSlices,
  type HostDiagnosis,
  type SliceDiagnoseOptions,
  type SliceDiagnosis,
} from "./slice/doctor.js";
export { listSlices } from "./slice/list.js";
export type { SliceList, SliceRunInfo, SliceStatus } from "./slice/list-types.js";
export type { ClusterOptions, OutputLine, ReserveOptions, SliceRunOptions } from "./slice/options.js";
export type { SliceHost } from "./slice/protocol.js";
export { type ReservedSlice, reserveSlice } from "./slice/reserve.js";
export type { RankResult, SliceResult } from "./slice/results.js";
export { callOnSlice, runOnSlice } from "./slice/run-on-slice.js";
export {
  type Attachment,
  type AttachRequest,
  type DeviceUse,
  type Readings,
  type Slice,
  VENDOR_API_VERSION,
  type Vendor,
  type VendorCheck,
  type VendorDevice,
  type VendorHolder,
} from "./vendors/vendor.js";
