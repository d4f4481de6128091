import { ChipmuxError, usageError } from "../../common/errors.js";
import type { Environment } from "../../host/host.js";
import { kindOf, parseDeviceIds } from "../../inventory/discovery.js";
import { describe } from "../array/describe.js";
import { CallQueue } from "../async/call-queue.js";
import { Uses } from "../async/lifetime.js";
import type { Backend, Driver, Shards, Tensors } from "../driver.js";
import { HOST_DEVICE } from "../drivers/host-device.js";
import { DRIVERS } from "../drivers/index.js";
import { Holdings } from "./holdings.js";
import { leaseDevice } from "./lease.js";

export interface OpenOptions {
  env?: Environment;
  plugin?: string;
}

/** An open device, shared by all of this thread's Accelerators for it. A mesh of them is one too. */
export class Device {
  static readonly #open = new Map<string, Device>();

  readonly id: string;
  readonly backend: Backend;
  readonly queue: CallQueue;
  readonly uses: Uses;
  readonly holdings = new Holdings();
  /** Those of a mesh. */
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

  /** The caller gets one of its `uses`. */
  static open(given: unknown, { env = process.env, plugin }: OpenOptions): Device {
    const request = parseRequest(given);
    requireValidPlugin(request, plugin);
    const keyOf = (id: string | number) => keyOfDevice(id, env, plugin);
    const needsLease = isLeased(request) && !Device.#open.has(keyOf(request));
    const { release, keep, ...target } = needsLease
      ? leaseDevice(request, env, (id) => findDriver(id)?.checkLibraries?.({ id, env, plugin }))
      : { id: request as string, env, release() {}, keep() {} };
    // A number may turn out to mean one that is open.
    const known = Device.#open.get(keyOf(target.id));
    if (known) {
      release();
      known.uses.retain();
      return known;
    }
    try {
      const driver = findDriver(target.id) ?? refuseKind(target.id);
      const backend = driver.open({ ...target, plugin });
      if (driver.isPermanent) keep();
      return new Device(target.id, backend, keyOf(target.id), release);
    } catch (error) {
      release();
      throw error;
    }
  }

  /** A mesh, which keeps its members open. The caller gets one of its `uses`. */
  static join(members: readonly Device[]): Device {
    const key = JSON.stringify(members.map((member) => member.#key));
    const known = Device.#open.get(key);
    known?.uses.retain();
    if (known) return known;
    const [join] = members.map(({ id, backend }) => backend.join ?? refuseMember(id));
    const backend = join?.(members) as Backend;
    for (const { uses } of members) uses.retain();
    const releaseMembers = () => {
      for (const { uses } of members) uses.release();
    };
    return new Device(`mesh(${members.map(({ id }) => id)})`, backend, key, releaseMembers, members);
  }

  /** For what a layer above keeps for as long as the device is open. */
  beforeClosing(cleanUp: () => void): void {
    this.#cleanUps.push(cleanUp);
  }

  requireMesh(): void {
    if (!this.members)
      throw usageError(`${this.id} is one device, and has no shards`, "Use a Mesh, or leave out `shard`.");
  }

  /** Of a mesh. */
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

function isLeased(request: string | number): boolean {
  return typeof request === "number" || !findDriver(request)?.needsNoLease;
}

/** An id means another device on each simulated host, and one that takes no lease with each library. */
function keyOfDevice(request: string | number, env: Environment, plugin: string | undefined): string {
  const id = String(request);
  return `${id} ${isLeased(request) ? env.CHIPMUX_ROOT : findDriver(id)?.libraryOf?.({ id, env, plugin })}`;
}

function requireValidPlugin(request: string | number, plugin: unknown): void {
  if (plugin === undefined || (typeof plugin === "string" && request !== HOST_DEVICE)) return;
  throw usageError(
    `${request} cannot take ${describe(plugin)} as its plugin`,
    "Open pjrt:0, with the path of a plugin.",
  );
}

function parseRequest(given: unknown): string | number {
  const device = typeof given === "string" && /^\s*\d+\s*$/.test(given) ? Number(given) : given;
  if (Number.isSafeInteger(device) && (device as number) >= 0) return device as number;
  const isBareHost = typeof device === "string" && device.trim().toLowerCase() === kindOf(HOST_DEVICE);
  const [id, ...others] = isBareHost ? [HOST_DEVICE] : typeof device === "string" ? parseDeviceIds([device]) : [];
  if (!id || others.length > 0) {
    const message = `expected one device, as an id or a number from 0, but got ${describe(given)}`;
    throw new ChipmuxError(
      "NO_SUCH_DEVICE",
      message,
      `Give an id such as "${HOST_DEVICE}"; \`chipmux ls\` lists the others.`,
    );
  }
  if (id === HOST_DEVICE || kindOf(id) !== kindOf(HOST_DEVICE)) return id;
  const fix = `Open ${HOST_DEVICE}, which means every core that this process may use.`;
  throw new ChipmuxError("NO_SUCH_DEVICE", `${id} cannot be opened by itself`, fix);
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
