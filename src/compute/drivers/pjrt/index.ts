import { ChipmuxError } from "../../../common/errors.js";
import { kindOf } from "../../../inventory/discovery.js";
import { share } from "../../async/lifetime.js";
import type { Driver, Target } from "../../driver.js";
import { Plugin } from "./api/plugin.js";
import { keepWithinCpuQuota } from "./api/process.js";
import { backendOf } from "./backend.js";
import { Client } from "./client.js";
import { openGpu, openNthGpu } from "./cuda.js";
import { PjrtDevice } from "./device.js";
import { openTpu } from "./libtpu.js";
import { ANY_PLUGIN, locatePlugin } from "./locate.js";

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
  const client = share(clients, path, (forget) => {
    keepWithinCpuQuota();
    return new Client(started, {}, forget);
  });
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
