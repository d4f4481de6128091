import { ChipmuxError, usageError } from "../../common/errors.js";
import type { Environment } from "../../host/host.js";
import { kindOf } from "../../inventory/discovery.js";
import { describe } from "../array/describe.js";
import { CallQueue } from "../async/call-queue.js";
import { Uses } from "../async/lifetime.js";
import type { Backend, Driver, Shards, Tensors } from "../driver.js";
import { HOST_DEVICE } from "../drivers/host-device.js";
import { DRIVERS } from "../drivers/index.js";
import { Holdings } from "./holdings.js";
import { type DeviceLease, leaseDevice, withNothingToRelease } from "./lease.js";
import { type DeviceName, parseDeviceName } from "./name.js";

export interface OpenOptions {
  env?: Environment;
  plugin?: string;
}

/** An open device, shared by all of this thread's Accelerators for it. A mesh is a Device too. */
export class Device {
  static readonly #open = new Map<string, Device>();

  readonly id: string;
  readonly backend: Backend;
  readonly queue: CallQueue;
  readonly uses: Uses;
  readonly holdings = new Holdings();
  /** The devices of a mesh. Absent for a single device. */
  readonly members?: readonly Device[];
  readonly #key: string;
  readonly #cleanUps: (() => void)[] = [];

  private constructor(id: string, backend: Backend, key: string, onClosed: () => void, members?: readonly Device[]) {
    this.id = id;
    this.members = members;
    this.#key = key;
    this.backend = backend;
    this.queue = new CallQueue(backend.concurrency);
    this.uses = new Uses(() => {
      Device.#open.delete(key);
      for (const cleanUp of this.#cleanUps) cleanUp();
      backend.close(onClosed);
    });
    Device.#open.set(key, this);
  }

  /** Finds, leases and starts a device, unless this thread has it open already. The caller gets one of its `uses`. */
  static open(given: unknown, { env = process.env, plugin }: OpenOptions): Device {
    const name = parseDeviceName(given);
    requireValidPlugin(name, plugin);
    const alreadyOpen = Device.#share(keyOfDevice(name, env, plugin));
    if (alreadyOpen) return alreadyOpen;

    const lease = leaseIfNeeded(name, env, plugin);
    // Only leasing tells which id a number stands for, and that device may be open too.
    const key = keyOfDevice(lease.id, env, plugin);
    const openUnderItsId = Device.#share(key);
    if (!openUnderItsId) return Device.#start(key, lease, plugin);
    lease.release();
    return openUnderItsId;
  }

  /** Opens a mesh, which keeps its members open. The caller gets one of its `uses`. */
  static join(members: readonly Device[]): Device {
    const key = JSON.stringify(members.map((member) => member.#key));
    return Device.#share(key) ?? Device.#startMesh(key, members);
  }

  /** The open device with this key, if there is one. The caller gets one of its `uses`. */
  static #share(key: string): Device | undefined {
    const device = Device.#open.get(key);
    device?.uses.retain();
    return device;
  }

  /** Has the driver open a leased device. The lease ends when the device closes, or at once if this fails. */
  static #start(key: string, { release, keep, ...target }: DeviceLease, plugin: string | undefined): Device {
    try {
      const driver = findDriver(target.id) ?? refuseKind(target.id);
      const backend = driver.open({ ...target, plugin });
      if (driver.isPermanent) keep();
      return new Device(target.id, backend, key, release);
    } catch (error) {
      release();
      throw error;
    }
  }

  static #startMesh(key: string, members: readonly Device[]): Device {
    const [join] = members.map(({ id, backend }) => backend.join ?? refuseMember(id));
    const backend = join?.(members) as Backend;
    for (const { uses } of members) uses.retain();
    const releaseMembers = () => {
      for (const { uses } of members) uses.release();
    };
    return new Device(`mesh(${members.map(({ id }) => id)})`, backend, key, releaseMembers, members);
  }

  /** Lets a layer above free what it keeps for as long as the device is open. */
  beforeClosing(cleanUp: () => void): void {
    this.#cleanUps.push(cleanUp);
  }

  requireMesh(): void {
    if (!this.members)
      throw usageError(`${this.id} is one device, and has no shards`, "Use a Mesh, or leave out `shard`.");
  }

  /** Only a mesh has them. */
  get shards(): Shards {
    return this.backend.shards as Shards;
  }

  get tensors(): Tensors {
    if (this.backend.tensors) return this.backend.tensors;
    throw new ChipmuxError(
      "UNSUPPORTED",
      `${this.id} runs models, but has no tensors`,
      `Keep tensors on ${HOST_DEVICE}.`,
    );
  }
}

function needsLease(name: DeviceName): boolean {
  return typeof name === "number" || !findDriver(name)?.needsNoLease;
}

function leaseIfNeeded(name: DeviceName, env: Environment, plugin: string | undefined): DeviceLease {
  if (!needsLease(name)) return withNothingToRelease({ id: name as string, env });
  return leaseDevice(name, env, (id) => findDriver(id)?.checkLibraries?.({ id, env, plugin }));
}

/** An id is not enough. Each simulated host has its own `tpu:0`, and each plugin its own `pjrt:0`. */
function keyOfDevice(name: DeviceName, env: Environment, plugin: string | undefined): string {
  const id = String(name);
  return `${id} ${needsLease(name) ? env.CHIPMUX_ROOT : findDriver(id)?.libraryOf?.({ id, env, plugin })}`;
}

function requireValidPlugin(name: DeviceName, plugin: unknown): void {
  if (plugin === undefined || (typeof plugin === "string" && name !== HOST_DEVICE)) return;
  throw usageError(`${name} cannot take ${describe(plugin)} as its plugin`, "Open pjrt:0, with the path of a plugin.");
}

function findDriver(id: string): Driver | undefined {
  return DRIVERS.find(({ kind }) => kind === kindOf(id));
}

function refuseKind(id: string): never {
  const fix = `Compute on "${HOST_DEVICE}", or run the vendor's own framework under \`chipmux run\`.`;
  throw new ChipmuxError("NO_DRIVER", `chipmux can lease ${id}, but has no driver to compute on it`, fix);
}

function refuseMember(id: string): never {
  const fix = "Make it of TPUs, GPUs or other devices of a PJRT plugin: tpu:N, cuda:N or pjrt:N.";
  throw new ChipmuxError("UNSUPPORTED", `${id} cannot be part of a Mesh`, fix);
}
