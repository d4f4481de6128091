import { range } from "../../common/collections.js";
import { orUndefined } from "../../common/errors.js";
import type { Host, NativeLibrary } from "../../host/host.js";
import type { Readings, VendorHolder } from "../vendor.js";

const SUCCESS = 0;
const TEXT_BYTES = 96;
const TEMPERATURE_GPU = 0;
const PROCESS_INFO_BYTES = 24;
const MEMORY_INFO_BYTES = 40;
const MEMORY_INFO_VERSION = (2 << 24) | MEMORY_INFO_BYTES;
const MOST_PROCESSES = 1024;
const VALUE_NOT_AVAILABLE = 2n ** 64n - 1n;
const STATUS_TEXTS: Record<number, string> = {
  4: "no permission",
  6: "not found",
  9: "the driver is not loaded",
  15: "the GPU has fallen off the bus",
  18: "the driver and library versions differ",
};

const sessions = new WeakMap<NativeLibrary, Promise<void>>();

function check(status: number, doing: string): void {
  if (status !== SUCCESS) throw new Error(`NVML could not ${doing}: ${STATUS_TEXTS[status] ?? `status ${status}`}`);
}

/** Starts NVML once in a process. It creates no CUDA context, so it takes nothing from a job. */
export async function openNvml(host: Host): Promise<NativeLibrary> {
  const library = orUndefined(() => host.library("libnvidia-ml.so.1"));
  if (!library) throw new Error("libnvidia-ml.so.1 cannot be loaded; it comes with the NVIDIA driver's utilities");
  const session = sessions.get(library) ?? library.call("int nvmlInit_v2()").then((status) => check(status, "start"));
  sessions.set(library, session);
  await session.catch((error) => {
    sessions.delete(library);
    throw error;
  });
  return library;
}

/** One GPU's getters. Each gives undefined for what this GPU or driver does not support. */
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

  /** @param version What a versioned structure must start with. */
  async #get(getter: string, bytes: number, version = 0): Promise<Buffer | undefined> {
    const result = Buffer.alloc(bytes);
    result.writeUInt32LE(version);
    const status = await this.#library.call(`int nvmlDeviceGet${getter}(uint64_t, void *)`, this.#handle, result);
    return status === SUCCESS ? result : undefined;
  }

  async text(getter: "Name" | "UUID"): Promise<string | undefined> {
    const result = Buffer.alloc(TEXT_BYTES);
    const prototype = `int nvmlDeviceGet${getter}(uint64_t, void *, uint32_t)`;
    const status = await this.#library.call(prototype, this.#handle, result, TEXT_BYTES);
    return status === SUCCESS ? result.toString("utf8", 0, result.indexOf(0)) : undefined;
  }

  async minorNumber(): Promise<number | undefined> {
    return (await this.#get("MinorNumber", 4))?.readUInt32LE();
  }

  /** The call's first version counts what the driver reserves as used, which nvidia-smi does not. */
  async memory(): Promise<{ totalBytes: number; usedBytes: number } | undefined> {
    const info = await this.#get("MemoryInfo_v2", MEMORY_INFO_BYTES, MEMORY_INFO_VERSION);
    return info && { totalBytes: Number(info.readBigUInt64LE(8)), usedBytes: Number(info.readBigUInt64LE(32)) };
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

  /** The processes with a compute context. Those that only draw a desktop leave the GPU free for a job. */
  async computeProcesses(): Promise<VendorHolder[]> {
    const count = Uint32Array.of(MOST_PROCESSES);
    const entries = Buffer.alloc(MOST_PROCESSES * PROCESS_INFO_BYTES);
    const prototype = "int nvmlDeviceGetComputeRunningProcesses_v3(uint64_t, void *, void *)";
    check(await this.#library.call(prototype, this.#handle, count, entries), "list processes");
    return range(count[0] ?? 0).map((index) => {
      const bytes = entries.readBigUInt64LE(index * PROCESS_INFO_BYTES + 8);
      const memoryUsedBytes = bytes === VALUE_NOT_AVAILABLE ? undefined : Number(bytes);
      return { pid: entries.readUInt32LE(index * PROCESS_INFO_BYTES), memoryUsedBytes };
    });
  }
}
