import type { ErrorDescription } from "../../common/errors.js";
import type { Slice } from "../../vendors/vendor.js";
import type { NodeIdentity } from "../ray/node-settings.js";

// What passes between `slice up` and the copy of itself that it has sent to a host, so nothing is versioned.

/** Starts the line of the reply, because a login script may print lines of its own. */
export const REPLY_MARK = "chipmux-reply ";

export interface HostReport {
  /** By which the other hosts reach it. */
  address: string;
  chips: number;
  slice?: Slice;
  python: string;
  /** Ray refuses a node on which either differs from the head's. */
  versions: { ray: string; python: string };
  /** Such as of a setting that was ignored. */
  warnings: string[];
}

export interface NodeSettings {
  python: string;
  address: string;
  headAddress: string;
  identity: NodeIdentity;
}

export interface Calls {
  inspect(request: { python?: string }): HostReport;
  /** Does nothing if it is running. */
  startHead(request: NodeSettings): { token: string };
  /** Does nothing if it is running and the cluster lists it as `alive`. */
  startWorker(request: NodeSettings & { chips: number; token: string; alive: boolean }): { started: boolean };
  /** Only what belongs to the cluster with this head. */
  stop(request: { headAddress: string }): object;
}

export type RequestOf<Name extends keyof Calls> = Parameters<Calls[Name]>[0];
export type ResultOf<Name extends keyof Calls> = ReturnType<Calls[Name]>;
export type Reply<Result> = { result: Result } | { error: ErrorDescription };
