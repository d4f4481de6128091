import { basename } from "node:path";
import { ChipmuxError, usageError } from "../../../common/errors.js";
import type { Backend, Member, Target } from "../../driver.js";
import { Compiler, type CompilerTarget } from "./compiler.js";
import type { PjrtDevice } from "./device.js";
import { DiskCache } from "./disk-cache.js";
import { DeviceGroup } from "./group.js";
import { joined } from "./mesh/clients.js";
import { SPLITTINGS } from "./mesh/splitting.js";
import { loadModel } from "./model.js";
import { pinnedAllocator } from "./pinned.js";
import { Runner } from "./runner.js";
import { PjrtTensors } from "./tensors.js";

// The `Backend` of one PJRT device, or of a mesh of them.

/** One call's transfers can overlap another's run. */
const CONCURRENCY = 2;

const devicesByBackend = new WeakMap<Backend, PjrtDevice>();

/** @param device Comes with one of its client's uses. */
export function backendOf(device: PjrtDevice, target: Target): Backend {
  const backend = { ...backendOfAll([device], target), join: (members: readonly Member[]) => meshOf(members, target) };
  devicesByBackend.set(backend, device);
  return backend;
}

function meshOf(members: readonly Member[], target: Target): Backend {
  const devices = members.map(({ backend }) => devicesByBackend.get(backend) as PjrtDevice);
  const first = devices[0] as PjrtDevice;
  for (const [position, device] of devices.entries()) {
    const twin = devices.findIndex((other) => isSameDevice(device, other));
    const pairWith = (other: number) => `${members[other]?.id} and ${members[position]?.id}`;
    if (!isAlike(device, first)) {
      const message = `a Mesh needs devices of one kind and one plugin, but ${pairWith(0)} differ`;
      throw new ChipmuxError("DEVICE_MISMATCH", message, "Make a Mesh of each kind.");
    }
    if (twin < position) throw usageError(`${pairWith(twin)} are the same device`, "Give a Mesh each device once.");
  }
  return backendOfAll(joined(devices), target);
}

/** Each GPU has a client of its own, and one host may have several models of them. */
function isAlike(a: PjrtDevice, b: PjrtDevice): boolean {
  return a.ordinal === undefined ? a.client === b.client : a.plugin === b.plugin && a.kind === b.kind;
}

function isSameDevice(a: PjrtDevice, b: PjrtDevice): boolean {
  return a.plugin === b.plugin && (a.ordinal ?? a.index) === (b.ordinal ?? b.index);
}

/** @param devices Come with one of their client's uses. */
function backendOfAll(devices: readonly PjrtDevice[], { env }: Target): Backend {
  const group = new DeviceGroup(devices);
  const { client, plugin, first, isPartitioned } = group;
  const target: CompilerTarget = isPartitioned
    ? { kind: `${devices.length} × ${first.kind}`, ordinal: first.ordinal, mesh: devices.map(({ id }) => id) }
    : first;
  const cache = new DiskCache(env);
  // A model is compiled as JAX would. Tensors follow PyTorch, which never skips a rounding to a narrower float.
  const modelCompiler = new Compiler(client, target, cache);
  const runner = new Runner(group, new Compiler(client, target, cache, ["xla_allow_excess_precision"]));
  const tensors = new PjrtTensors(runner);
  const pinned = pinnedAllocator(first);
  return {
    runtime: `${basename(plugin.path)} (PJRT ${plugin.version}) for ${target.kind}`,
    concurrency: CONCURRENCY,
    pinned: isPartitioned ? { ...pinned, access: "staged", outputAccess: "staged" } : pinned,
    models: {
      formats: isPartitioned ? ["onnx", "stablehlo"] : ["onnx", "stablehlo", "pjrt"],
      async load(source, { shard = "batch" }) {
        if (source.format !== "onnx") return loadModel(runner, modelCompiler, source);
        const { importModel } = await import("../../onnx/import/model.js");
        return importModel(isPartitioned ? new PjrtTensors(runner, SPLITTINGS[shard]) : tensors, source);
      },
    },
    tensors,
    shards: tensors,
    close: (onClosed) =>
      tensors.close(() => {
        client.uses.release();
        onClosed();
      }),
  };
}
