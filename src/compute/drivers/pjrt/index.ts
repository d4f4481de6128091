import { basename } from "node:path";
import { ChipmuxError } from "../../../common/errors.js";
import { kindOf } from "../../../inventory/discovery.js";
import type { Backend, Driver, Target } from "../../driver.js";
import { Client, PjrtDevice } from "./client.js";
import { Compiler } from "./compiler.js";
import { openGpu, openNthGpu } from "./cuda.js";
import { DiskCache } from "./disk-cache.js";
import { openTpu } from "./libtpu.js";
import { ANY_PLUGIN, locatePlugin } from "./locate.js";
import { pinnedAllocator } from "./pinned.js";
import { keepWithinCpuQuota, Plugin } from "./plugin.js";
import { loadProgram } from "./program.js";
import { PjrtTensors } from "./tensors.js";

/** One call's transfers can overlap another's run. */
const CONCURRENCY = 2;

/** TPUs, GPUs and whatever else has a PJRT plugin. */
export const pjrtDrivers: Driver[] = [
  { kind: "tpu", isPermanent: true, open: (target) => backendOf(ofItsKind(openTpu(target), target), target) },
  {
    kind: "cuda",
    isPermanent: true,
    isShareable: true,
    open: (target) => backendOf(ofItsKind(openGpu(target), target), target),
  },
  {
    kind: "pjrt",
    needsNoLease: true,
    libraryOf: ({ env, plugin }) => locatePlugin(ANY_PLUGIN, env, plugin),
    open: (target) => backendOf(openAny(target), target),
  },
];

const clients = new Map<string, Client>();

function openAny({ id, env, plugin }: Target): PjrtDevice {
  const path = locatePlugin(ANY_PLUGIN, env, plugin);
  const [started, index] = [Plugin.start(path), Number(id.split(":")[1])];
  if (started.isForGpus) return openNthGpu(started, id, index);
  keepWithinCpuQuota();
  const known = clients.get(path);
  known?.uses.retain();
  const client = known ?? new Client(started, {}, () => clients.delete(path));
  clients.set(path, client);
  try {
    return new PjrtDevice(client, index);
  } catch (error) {
    client.uses.release();
    throw error;
  }
}

/** A setting that names the wrong plugin must not put the work on the CPU. */
function ofItsKind(device: PjrtDevice, { id }: Target): PjrtDevice {
  const { client } = device;
  if (client.platform === kindOf(id)) return device;
  client.uses.release();
  const message = `${client.plugin.path} is a plugin for ${client.platform}, and cannot run ${id}`;
  throw new ChipmuxError("NO_DRIVER", message, "Name the right plugin, or open this one as pjrt:0.");
}

/** @param device Comes with one of its client's uses. */
function backendOf(device: PjrtDevice, { env }: Target): Backend {
  const { client, plugin } = device;
  const cache = new DiskCache(env);
  const compiler = new Compiler(device, cache);
  // A model is compiled as JAX would. Tensors follow PyTorch, which never skips a rounding to a narrower float.
  const tensors = new PjrtTensors(device, new Compiler(device, cache, ["xla_allow_excess_precision"]));
  return {
    runtime: `${basename(plugin.path)} (PJRT ${plugin.version}) for ${device.kind}`,
    concurrency: CONCURRENCY,
    pinned: pinnedAllocator(device),
    models: { formats: ["stablehlo", "pjrt"], load: (source) => loadProgram(device, compiler, source) },
    tensors,
    close: (onClosed) =>
      tensors.close(() => {
        client.uses.release();
        onClosed();
      }),
  };
}
