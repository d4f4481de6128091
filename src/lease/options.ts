import * as v from "valibot";
import type { Duration } from "../common/duration.js";
import { validateOptions } from "../common/validate.js";
import type { Environment } from "../host/host.js";

/** Why a request is still waiting. */
export interface WaitStatus {
  /** The id of the job, or that the lease will have. `cancel` takes it. */
  id: string;
  /** From 1. */
  position: number;
  /** A sentence on what is in the way. */
  reason: string;
}

export interface LeaseOptions {
  /** May be left out where the host has one kind of accelerator. `cpu` is never assumed. */
  kind?: string;
  /** How many devices. The default is 1. */
  chips?: number | "all";
  /** Exactly these devices, instead of `chips`. */
  devices?: readonly string[];
  /** How long to wait in the queue: `false` for not at all. The default is for ever. */
  wait?: Duration | boolean;
  /** Also accepts devices that this user's own processes have open without a lease. */
  adopt?: boolean;
  /** Takes the whole host and leaves its place in the slice as it is, for a program that runs on every host. */
  joinSlice?: boolean;
  /** Shown to others in `chipmux queue`. */
  note?: string;
  /** Shown there too, and works wherever its id does. */
  name?: string;
  /** The environment that settings are read from and that a job inherits. The default is `process.env`. */
  env?: Environment;
  /** Leaves the queue. */
  signal?: AbortSignal;
  /** Called on joining the queue, and whenever the position or the reason changes. */
  onWait?: (status: WaitStatus) => void;
  /** The default is `process.emitWarning`. */
  onWarning?: (message: string) => void;
}

const LONGEST_NOTE = 500;
const CHIPS_RULE = 'must be a whole number from 1, or "all"';

/** @internal Lists of ids and names are written with commas. */
export const nameSchema = v.optional(
  v.pipe(
    v.string(),
    v.regex(
      /^[^\s,\p{Cc}-](?:[^,\p{Cc}]{0,98}[^\s,\p{Cc}])?$/u,
      "must be 1 to 100 characters, with no comma or control character, and no dash first",
    ),
  ),
);

const optionsSchema = v.object({
  kind: v.optional(v.string()),
  chips: v.optional(
    v.union([v.literal("all"), v.pipe(v.number(), v.integer(CHIPS_RULE), v.minValue(1, CHIPS_RULE))], CHIPS_RULE),
  ),
  devices: v.optional(v.array(v.string())),
  wait: v.optional(v.union([v.boolean(), v.number(), v.string()])),
  adopt: v.optional(v.boolean()),
  joinSlice: v.optional(v.boolean()),
  note: v.optional(v.pipe(v.string(), v.maxLength(LONGEST_NOTE, `must be at most ${LONGEST_NOTE} characters`))),
  name: nameSchema,
});

export const LEASE_OPTION_NAMES = [...Object.keys(optionsSchema.entries), "env", "signal", "onWait", "onWarning"];

export function checkLeaseOptions(options: LeaseOptions): void {
  validateOptions(optionsSchema, options);
}

export function warnThrough({ onWarning }: LeaseOptions): (message: string) => void {
  return onWarning ?? ((message) => process.emitWarning(message, "ChipmuxWarning"));
}
