/// <reference lib="esnext.disposable" preserve="true" />

import { toChipmuxError } from "../common/errors.js";
import { checkOptionNames } from "../common/options.js";
import { shellJoin } from "../common/text.js";
import { Machine } from "../host/machine.js";
import { idsOf } from "../inventory/discovery.js";
import { acquire } from "./acquire.js";
import { LEASE_OPTION_NAMES, type LeaseOptions, warnThrough } from "./options.js";
import { resolveRequest } from "./request.js";

/** Devices that belong to this process until it releases them or exits. */
export interface Lease extends AsyncDisposable, Disposable {
  readonly id: string;
  /** Such as `["tpu:0", "tpu:1"]`. */
  readonly devices: readonly string[];
  /** The whole environment for a child process: the inherited one, with `unset` removed and the lease's added. */
  readonly env: Readonly<Record<string, string>>;
  /** The inherited variables that would contradict the lease. */
  readonly unset: readonly string[];
  /** The logical CPUs of a `cpu` lease. Only `run` binds a job to them. */
  readonly cpus?: readonly number[];
  /** Harmless to call again. */
  release(): Promise<void>;
  dispose(): void;
}

/** Leases devices for this process, waiting in the queue if need be. To run a command under a lease, prefer `run`. */
export function lease(options: LeaseOptions = {}): Promise<Lease> {
  return takeLease(options).catch((error) => Promise.reject(toChipmuxError(error)));
}

async function takeLease(options: LeaseOptions): Promise<Lease> {
  checkOptionNames(options, LEASE_OPTION_NAMES);
  const machine = new Machine(options.env, warnThrough(options));
  const request = await resolveRequest(machine, options);
  const { signal, onWait } = options;
  const command = shellJoin([process.title, ...process.argv.slice(1)]);
  const { id, devices, attachment, env, release } = await acquire(request, {
    type: "library",
    command,
    reportsIdleness: true,
    signal,
    onWait,
  });
  return {
    id,
    devices: idsOf(devices),
    env,
    unset: (attachment.unset ?? []).filter((name) => machine.env[name] !== undefined),
    cpus: attachment.cpus,
    release: async () => release(),
    dispose: release,
    [Symbol.dispose]: release,
    [Symbol.asyncDispose]: async () => release(),
  };
}
