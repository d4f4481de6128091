import { LRUCache } from "lru-cache";
import { ChipmuxError } from "../../common/errors.js";
import type { Environment } from "../../host/host.js";
import { kindOf, parseDeviceIds } from "../../inventory/discovery.js";
import { describe } from "../describe.js";
import type { Backend, Tensors } from "../driver.js";
import { HOST_DEVICE } from "../drivers/host-device.js";
import { DRIVERS } from "../drivers/index.js";
import { Uses } from "../lifetime.js";
import type { Plan } from "../tensor/plan.js";
import { CallQueue } from "./call-queue.js";
import { claimDevice } from "./claim.js";

const MOST_PLANS = 512;

export interface OpenOptions {
  env?: Environment;
  plugin?: string;
}

/** An open device, shared by all of this thread's Accelerators for it. */
export class Device {
  static readonly #open = new Map<string, Device>();

  readonly id: string;
  readonly backend: Backend;
  readonly queue: CallQueue;
  readonly uses: Uses;
  /** The compiled operators. */
  readonly plans = new LRUCache<string, Plan>({ max: MOST_PLANS, dispose: (plan) => plan.free() });

  private constructor(id: string, backend: Backend, onClosed: () => void) {
    this.id = id;
    this.backend = backend;
    this.queue = new CallQueue(backend.concurrency);
    this.uses = new Uses(() => {
      this.plans.clear();
      backend.close();
      onClosed();
    });
  }

  /** The caller gets one of its `uses`. */
  static open(given: unknown, { env = process.env, plugin }: OpenOptions): Device {
    const request = parseRequest(given);
    const keyOf = (id: string | number) => `${id} ${id === HOST_DEVICE ? "" : env.CHIPMUX_ROOT}`;
    const needsClaim = request !== HOST_DEVICE && !Device.#open.has(keyOf(request));
    const claim = needsClaim ? claimDevice(request, env) : { id: request as string, env, release() {} };
    const key = keyOf(claim.id);
    const known = Device.#open.get(key);
    if (known) {
      claim.release();
      known.uses.retain();
      return known;
    }
    try {
      const device = new Device(claim.id, driverOf(claim.id).open({ id: claim.id, env: claim.env, plugin }), () => {
        Device.#open.delete(key);
        claim.release();
      });
      Device.#open.set(key, device);
      return device;
    } catch (error) {
      claim.release();
      throw error;
    }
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

function driverOf(id: string) {
  const driver = DRIVERS.find(({ kinds }) => kinds.includes(kindOf(id)));
  if (driver) return driver;
  const fix = `Compute on "${HOST_DEVICE}", or run the vendor's own framework under \`chipmux run\`.`;
  throw new ChipmuxError("NO_DRIVER", `chipmux can lease ${id}, but has no driver to compute on it`, fix);
}
