import { ChipmuxError, orUndefined } from "../../../common/errors.js";
import { loadLibrary } from "../../../host/native.js";
import type { Target } from "../../driver.js";
import { Client, PjrtDevice } from "./client.js";
import { locateDevicePlugin, XLA_CUDA } from "./locate.js";
import { Plugin } from "./plugin.js";

/** Left to itself, the plugin reserves three quarters of the memory of every GPU that it can see. */
export const CUDA_OPTIONS = { preallocate: false };

export function openGpu(target: Target): PjrtDevice {
  const started = Plugin.start(locateDevicePlugin(XLA_CUDA, target));
  return new PjrtDevice(
    new Client(started, { ...CUDA_OPTIONS, visible_devices: [ordinalOf(target.id, target.lease?.pci)] }),
    0,
  );
}

/** CUDA numbers the GPUs in its own way, and by an environment that it reads only once. So it is asked. */
function ordinalOf(id: string, pci: string | undefined): number {
  const ordinal = new Int32Array(1);
  const status = orUndefined(() => {
    const cuda = loadLibrary("libcuda.so.1");
    return (
      cuda.bind("int cuInit(uint32_t flags)")(0) ||
      cuda.bind("int cuDeviceGetByPCIBusId(void *device, const char *address)")(ordinal, pci)
    );
  });
  if (status === 0) return ordinal[0] as number;
  const reason = status === undefined ? "libcuda.so.1 would not load" : `CUDA gave error ${status}`;
  const fix = "Check NVIDIA's driver with nvidia-smi, and that CUDA_VISIBLE_DEVICES does not hide this GPU.";
  throw new ChipmuxError("DEVICE_UNUSABLE", `${id} cannot be reached: ${reason}`, fix);
}
