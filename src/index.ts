export type { Duration } from "./common/duration.js";
export { ChipmuxError, type ErrorCode } from "./common/errors.js";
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
