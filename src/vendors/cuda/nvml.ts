import { range } from "../../common/collections.js";
import { orUndefined } from "../../common/errors.js";
import type { Host, NativeLibrary } from "../../host/host.js";
import type { Readings, VendorHolder } from "../vendor.js";
import {
  MEMORY_INFO,
  MIG_ENABLED,
  NO_PERMISSION,
  NOT_FOUND,
  NOT_SUPPORTED,
  NVML_LIBRARY,
  PCI_INFO,
  PROCESS_INFO,
  STATUS_TEXTS,
  SUCCESS,
  TEMPERATURE_GPU,
  TEXT_BYTES,
  VALUE_NOT_AVAILABLE,
} from "./nvml-abi.js";

/** Not every distribution adds this folder to the loader's. */
const WSL_LIBRARY = `/usr/lib/wsl/lib/${NVML_LIBRARY}`;
const MOST_PROCESSES = 1024;
/** A count may come from a stranger's capture. */
const MOST_DEVICES = 256;

const sessions = new WeakMap<NativeLibrary, Promise<void>>();

function check(status: number, doing: string): void {
  if (status === SUCCESS) return;
  throw new Error(`NVML could not ${doing}: ${STATUS_TEXTS[status] ?? `status ${status}`}`, { cause: status });
}

/** Whether the error says that a container or a device cgroup keeps the GPU from us, rather than that it has failed. */
export function isOutOfReach(error: unknown): boolean {
  return error instanceof Error && (error.cause === NOT_FOUND || error.cause === NO_PERMISSION);
}

export function loadNvml(host: Host): NativeLibrary | undefined {
  return orUndefined(() => host.library(NVML_LIBRARY)) ?? orUndefined(() => host.library(WSL_LIBRARY));
}

/** Starts NVML once in a process. It creates no CUDA context, so it takes nothing from a job. */
export async function openNvml(host: Host): Promise<NativeLibrary> {
  const library = loadNvml(host);
  if (!library) throw new Error(`${NVML_LIBRARY} cannot be loaded; it comes with the NVIDIA driver's utilities`);
  const session = sessions.get(library) ?? library.call("int nvmlInit_v2()").then((status) => check(status, "start"));
  sessions.set(library, session);
  await session.catch((error) => {
    sessions.delete(library);
    throw error;
  });
  return library;
}

/** Early R535 drivers write longer records under the same function names. Only their exports tell them apart. */
async function processInfoBytes(library: NativeLibrary): Promise<number> {
  // Given no device, a getter only returns an error.
  const has = (getter: string) =>
    library.call(`int nvmlDeviceGet${getter}(uint64_t, void *)`, 0, null).then(
      () => true,
      () => false,
    );
  const isEarlyR535 = (await has("ConfComputeMemSizeInfo")) && !(await has("RunningProcessDetailList"));
  return isEarlyR535 ? PROCESS_INFO.earlyR535Bytes : PROCESS_INFO.bytes;
}

function amountAt(structure: Buffer, offset: number): number | undefined {
  const amount = structure.readBigUInt64LE(offset);
  return amount === VALUE_NOT_AVAILABLE ? undefined : Number(amount);
}

/** The getters of one GPU or MIG instance. Each gives undefined for what this GPU or driver does not support. */
export class NvmlDevice {
  readonly #library: NativeLibrary;
  readonly #handle: bigint;

  private constructor(library: NativeLibrary, handle: bigint) {
    this.#library = library;
    this.#handle = handle;
  }

  static async at(library: NativeLibrary, pciAddress: string): Promise<NvmlDevice> {
    const handle = Buffer.alloc(8);
    const prototype = "int nvmlDeviceGetHandleByPciBusId_v2(const char *address, void *device)";
    check(await library.call(prototype, pciAddress, handle), "reach this GPU");
    return new NvmlDevice(library, handle.readBigUInt64LE());
  }

  /** Those that this process may use, in no particular order. */
  static async all(library: NativeLibrary): Promise<NvmlDevice[]> {
    const count = new Uint32Array(1);
    check(await library.call("int nvmlDeviceGetCount_v2(void *count)", count), "count the GPUs");
    const prototype = "int nvmlDeviceGetHandleByIndex_v2(uint32_t index, void *device)";
    return NvmlDevice.#collect(library, count[0] ?? 0, (index, handle) => library.call(prototype, index, handle));
  }

  static async #collect(
    library: NativeLibrary,
    count: number,
    find: (index: number, handle: Buffer) => Promise<number>,
  ) {
    const devices: NvmlDevice[] = [];
    for (const index of range(Math.min(count, MOST_DEVICES))) {
      const handle = Buffer.alloc(8);
      const status = await find(index, handle);
      if (status === NOT_FOUND || status === NO_PERMISSION) continue;
      check(status, "reach a GPU");
      devices.push(new NvmlDevice(library, handle.readBigUInt64LE()));
    }
    return devices;
  }

  /** The instances that this process may use, if the GPU is in MIG mode. */
  async migDevices(): Promise<NvmlDevice[] | undefined> {
    const library = this.#library;
    const [current, pending] = [new Uint32Array(1), new Uint32Array(1)];
    const status = await library.call(
      "int nvmlDeviceGetMigMode(uint64_t, void *, void *)",
      this.#handle,
      current,
      pending,
    );
    if (status !== SUCCESS || current[0] !== MIG_ENABLED) return undefined;
    const prototype = "int nvmlDeviceGetMigDeviceHandleByIndex(uint64_t, uint32_t index, void *device)";
    const most = (await this.number("MaxMigDeviceCount")) ?? 0;
    return NvmlDevice.#collect(library, most, (index, handle) => library.call(prototype, this.#handle, index, handle));
  }

  /** @param version What a versioned structure is marked with, beside its size. */
  async #get(getter: string, bytes: number, version?: number): Promise<Buffer | undefined> {
    const result = Buffer.alloc(bytes);
    if (version) result.writeUInt32LE((version << 24) | bytes);
    const status = await this.#library.call(`int nvmlDeviceGet${getter}(uint64_t, void *)`, this.#handle, result);
    return status === SUCCESS ? result : undefined;
  }

  async text(getter: "Name" | "UUID"): Promise<string | undefined> {
    const result = Buffer.alloc(TEXT_BYTES);
    const prototype = `int nvmlDeviceGet${getter}(uint64_t, void *, uint32_t)`;
    const status = await this.#library.call(prototype, this.#handle, result, TEXT_BYTES);
    return status === SUCCESS ? result.toString("utf8", 0, result.indexOf(0)) : undefined;
  }

  async number(
    getter: "MinorNumber" | "MaxMigDeviceCount" | "GpuInstanceId" | "ComputeInstanceId",
  ): Promise<number | undefined> {
    return (await this.#get(getter, 4))?.readUInt32LE();
  }

  /** As sysfs writes it: NVML's domain has eight digits. */
  async pciAddress(): Promise<string> {
    const info = await this.#get("PciInfo_v3", PCI_INFO.bytes);
    if (!info) throw new Error("NVML does not give a GPU's PCI address");
    return info
      .toString("utf8", PCI_INFO.busId, info.indexOf(0, PCI_INFO.busId))
      .toLowerCase()
      .replace(/^0{4}(?=\w{4}:)/, "");
  }

  /** The call's first version counts what the driver reserves as used, which nvidia-smi does not. */
  async memory(): Promise<{ totalBytes?: number; usedBytes?: number } | undefined> {
    const info = await this.#get("MemoryInfo_v2", MEMORY_INFO.bytes, MEMORY_INFO.version);
    return info && { totalBytes: amountAt(info, MEMORY_INFO.total), usedBytes: amountAt(info, MEMORY_INFO.used) };
  }

  async readings(): Promise<Readings> {
    const percent = (await this.#get("UtilizationRates", 8))?.readUInt32LE();
    const milliwatts = (await this.#get("PowerUsage", 4))?.readUInt32LE();
    const celsius = Buffer.alloc(4);
    const prototype = "int nvmlDeviceGetTemperature(uint64_t, int, void *)";
    const hasTemperature = (await this.#library.call(prototype, this.#handle, TEMPERATURE_GPU, celsius)) === SUCCESS;
    return {
      memoryUsedBytes: (await this.memory())?.usedBytes,
      utilization: percent && percent / 100,
      powerWatts: milliwatts && milliwatts / 1000,
      temperatureCelsius: hasTemperature ? celsius.readUInt32LE() : undefined,
    };
  }

  /**
   * The processes with a compute context, or with one through MPS. Those that only draw a desktop leave the GPU free
   * for a job. Undefined if this GPU keeps no such list, or none for this user.
   */
  async processes(list: "Compute" | "MPSCompute"): Promise<VendorHolder[] | undefined> {
    const count = Uint32Array.of(MOST_PROCESSES);
    const entries = Buffer.alloc(MOST_PROCESSES * PROCESS_INFO.earlyR535Bytes);
    const prototype = `int nvmlDeviceGet${list}RunningProcesses_v3(uint64_t, void *, void *)`;
    const status = await this.#library.call(prototype, this.#handle, count, entries);
    if (status === NOT_SUPPORTED || status === NO_PERMISSION) return undefined;
    // The MPS server is a compute process too, so its clients are never missed for want of their own list.
    if (status !== SUCCESS && list === "MPSCompute") return undefined;
    check(status, "list processes");
    const length = Math.min(count[0] ?? 0, MOST_PROCESSES);
    const stride = length > 1 ? await processInfoBytes(this.#library) : PROCESS_INFO.bytes;
    return range(length).map((index) => ({
      pid: entries.readUInt32LE(index * stride),
      memoryUsedBytes: amountAt(entries, index * stride + PROCESS_INFO.usedMemory),
    }));
  }
}
