import { basename } from "node:path";
import { ChipmuxError } from "../../../common/errors.js";
import { kindOf } from "../../../inventory/discovery.js";
import type { Backend, Driver, Target } from "../../driver.js";
import { keepWithinCpuQuota, Plugin } from "./api/plugin.js";
import { Client } from "./client.js";
import { Compiler } from "./compiler.js";
import { openGpu, openNthGpu } from "./cuda.js";
import { PjrtDevice } from "./device.js";
import { DiskCache } from "./disk-cache.js";
import { openTpu } from "./libtpu.js";
import { ANY_PLUGIN, locatePlugin } from "./locate.js";
import { loadModel } from "./model.js";
import { pinnedAllocator } from "./pinned.js";
import { Runner } from "./runner.js";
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
  const known = clients.get(path);
  if (!known) keepWithinCpuQuota();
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
  // A model is compiled as JAX would. Tensors follow PyTorch, which never skips a rounding to a narrower float.
  const modelCompiler = new Compiler(client, device, cache);
  const graphCompiler = new Compiler(client, device, cache, ["xla_allow_excess_precision"]);
  const runner = new Runner(device, graphCompiler);
  const tensors = new PjrtTensors(runner, graphCompiler);
  return {
    runtime: `${basename(plugin.path)} (PJRT ${plugin.version}) for ${device.kind}`,
    concurrency: CONCURRENCY,
    pinned: pinnedAllocator(device),
    models: {
      formats: ["onnx", "stablehlo", "pjrt"],
      load: async (source) =>
        source.format === "onnx"
          ? (await import("../../onnx/import/model.js")).importModel(tensors, source)
          : loadModel(runner, modelCompiler, source),
    },
    tensors,
    close: (onClosed) =>
      tensors.close(() => {
        client.uses.release();
        onClosed();
      }),
  };
}
