export type { Duration } from "./common/duration.js";
export { ChipmuxError, type ErrorCode } from "./common/errors.js";
export { Accelerator, type AcceleratorOptions, type Capabilities } from "./compute/accelerator.js";
export type { MemoryAccess, ModelFormat } from "./compute/driver.js";
export type { DType, TypedArray } from "./compute/dtype.js";
export { type InferOptions, type LaunchOptions, Model, type ModelInput } from "./compute/model/model.js";
export { PinnedMemory } from "./compute/pinned-memory.js";
export { type JitOptions, type Jitted, jit } from "./compute/tensor/jit.js";
export { scope } from "./compute/tensor/scope.js";
export { cat, type Extremes, stack, Tensor, where } from "./compute/tensor/tensor.js";
export type { TensorData, TensorOptions } from "./compute/tensor/types.js";
export type { HostArray, ModelValue, ValueInfo } from "./compute/values.js";
export type { Environment, Host, Ioctl, NativeLibrary, PciFunction } from "./host/host.js";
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
  type Attachment,
  type AttachRequest,
  type Readings,
  type Slice,
  VENDOR_API_VERSION,
  type Vendor,
  type VendorDevice,
  type VendorHolder,
} from "./vendors/vendor.js";
