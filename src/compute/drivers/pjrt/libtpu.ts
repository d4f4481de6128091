import { isMainThread } from "node:worker_threads";
import { ChipmuxError, toChipmuxError } from "../../../common/errors.js";
import type { Environment } from "../../../host/host.js";
import type { LeaseFacts, Target } from "../../driver.js";
import { Plugin } from "./api/plugin.js";
import { ignoreProfilingSignal } from "./api/process.js";
import { Client } from "./client.js";
import { PjrtDevice } from "./device.js";
import { LIBTPU, locateDevicePlugin } from "./locate.js";

const READ_BY_LIBTPU = /^(TPU_|MEGASCALE_|CLOUD_TPU_|ALLOW_MULTIPLE_LIBTPU_LOAD$)/;

/** libtpu takes its chips once in a process, and keeps them until that ends. */
let started: { chips: readonly string[]; outcome: Client | ChipmuxError } | undefined;

export function openTpu(target: Target): PjrtDevice {
  const { id, env, lease } = target;
  const path = locateDevicePlugin(LIBTPU, target);
  if (!isMainThread) {
    const fix = "Its asynchronous calls leave that thread free.";
    throw new ChipmuxError("UNSUPPORTED", "a TPU can be opened only on the main thread", fix);
  }
  const { devices: chips = [id], holders = [] } = lease ?? {};
  if (!started) requireNoHolder(holders);
  started ??= { chips, outcome: start(path, env, chips) };
  if (started.outcome instanceof ChipmuxError) throw started.outcome;
  return deviceOfChip(started.outcome, started.chips, id);
}

function requireNoHolder([holder]: LeaseFacts["holders"]): void {
  if (!holder) return;
  const message = `${holder.device} is open in pid ${holder.pid} (${holder.user}: ${holder.command}), and admits only one process`;
  const fix = "Give each process chips of its own, with a `chipmux run` inside this one.";
  throw new ChipmuxError("DEVICES_BUSY", message, fix);
}

/** The caller gets one of the client's uses. */
function deviceOfChip(client: Client, chips: readonly string[], id: string): PjrtDevice {
  if (!chips.includes(id)) {
    const fix = "Lease all the chips first, with `chipmux run --chips N` or lease().";
    throw new ChipmuxError("OUTSIDE_LEASE", `libtpu has started on ${chips.join(",")}, and cannot add ${id}`, fix);
  }
  // Some generations show each of a chip's two cores as a device.
  const firstCores = [...client.devices.entries()].filter(([, { attributes }]) => !attributes.core_on_chip);
  const device = new PjrtDevice(client, firstCores[chips.indexOf(id)]?.[0] ?? client.devices.length);
  client.uses.retain();
  return device;
}

function start(path: string, env: Environment, chips: readonly string[]): Client | ChipmuxError {
  return withLibtpuEnvironment(env, () => {
    const plugin = Plugin.start(path);
    try {
      return new Client(plugin, {});
    } catch (error) {
      const { code, message, fix, cause } = toChipmuxError(error);
      return new ChipmuxError(code, `${chips.join(",")}: ${message}`, `${fix} libtpu starts only once in a process.`, {
        cause,
      });
    }
  });
}

/** libtpu is configured by the environment alone. That is put back afterwards, for the sake of child processes. */
export function withLibtpuEnvironment<T>(env: Environment, action: () => T): T {
  const own = (from: Environment) =>
    Object.entries(from).filter(([name, value]) => READ_BY_LIBTPU.test(name) && value !== undefined);
  const replaceWith = (entries: ReturnType<typeof own>) => {
    for (const [name] of own(process.env)) delete process.env[name];
    Object.assign(process.env, Object.fromEntries(entries));
  };
  const before = own(process.env);
  ignoreProfilingSignal();
  replaceWith(own(env));
  try {
    return action();
  } finally {
    replaceWith(before);
  }
}
