import * as v from "valibot";
import type { Duration } from "../common/duration.js";
import { checkOptionNames } from "../common/options.js";
import { validateOptions } from "../common/validate.js";
import type { Environment } from "../host/host.js";
import { nameSchema } from "../lease/options.js";
import type { Stream } from "./protocol.js";

export interface ClusterOptions {
  /** Ray's dashboard. The default is `RAY_ADDRESS`, and then the cluster that `slice up` has started. */
  address?: string;
  /** The environment that Ray's and chipmux's settings are read from. The default is `process.env`. */
  settings?: Environment;
}

export interface ReserveOptions extends ClusterOptions {
  /** Such as `v6e-32`. It may be left out where the cluster has one type. */
  type?: string;
  /** Works wherever the run's id does. */
  name?: string;
  /** How many slices. The default is 1. */
  slices?: number;
  /** Makes each slice a world of its own, instead of part of one multislice job. */
  replicas?: boolean;
  /** One rank for each chip, instead of one for each host. */
  perChip?: boolean;
  /** Variables for every rank. They outrank those that chipmux sets. */
  env?: Readonly<Record<string, string>>;
  /** The folder to upload and work in, or `false` for none. The default is the working directory. */
  upload?: string | false;
  /** A shell command to run on each host first. It is skipped while it and the files that it names are unchanged. */
  setup?: string;
  /** How long to wait for slices. The default is for ever if they are in use, and 10 minutes for a replacement. */
  wait?: Duration;
  /** How long processes get between TERM and KILL. The default is 3 s. */
  grace?: Duration;
  /** `false` stops what a successful command leaves running. By default it is waited for. */
  linger?: boolean;
  /** How long a host may stay silent before it counts as lost. The default is 12 s. */
  hostTimeout?: Duration;
  /** What every rank is sent when a host has notice of preemption. The default is `SIGTERM`. */
  preemptSignal?: string;
  /** Stops everything, and frees the slices. */
  signal?: AbortSignal;
  /** Collects each rank's output in a command's result. */
  capture?: boolean;
  /** Called with each line that a rank or the setup command writes. Without this or `capture`, lines are printed. */
  onOutput?: (output: OutputLine) => void;
  /** Called with news of waiting, retries and preemption. */
  onNote?: (message: string) => void;
}

export interface SliceRunOptions extends ReserveOptions {
  /** How often to start again after a rank has failed. The default is never. */
  retries?: number;
  /** The pause before the first such retry, which doubles each time. The default is 5 s. */
  backoff?: Duration;
  /** How often to start again after a host is lost or preempted. The default is 10 times. */
  hostRetries?: number;
  /** Like `backoff`. The default is 1 s. */
  hostBackoff?: Duration;
}

export interface OutputLine {
  rank: number;
  stream: Stream;
  /** Without its line break. */
  line: string;
}

const count = (least: number) => v.optional(v.pipe(v.number(), v.integer(), v.minValue(least)));
const duration = v.optional(v.union([v.number(), v.string()]));
const withoutNul = v.pipe(v.string(), v.excludes("\0", "must have no NUL in it"));

const reserveSchema = v.object({
  address: v.optional(v.string()),
  type: v.optional(v.string()),
  name: nameSchema,
  slices: count(1),
  replicas: v.optional(v.boolean()),
  perChip: v.optional(v.boolean()),
  env: v.optional(v.record(v.pipe(v.string(), v.regex(/^[A-Za-z_]\w*$/, "is not a variable's name")), withoutNul)),
  upload: v.optional(v.union([v.string(), v.literal(false)])),
  setup: v.optional(withoutNul),
  wait: duration,
  grace: duration,
  linger: v.optional(v.boolean()),
  hostTimeout: duration,
  preemptSignal: v.optional(v.string()),
  capture: v.optional(v.boolean()),
});

const runSchema = v.object({
  ...reserveSchema.entries,
  retries: count(0),
  backoff: duration,
  hostRetries: count(0),
  hostBackoff: duration,
});

/** @param retries Whether the options of retries are known. */
export function checkSliceOptions(options: SliceRunOptions, retries: boolean): void {
  const schema = retries ? runSchema : reserveSchema;
  checkOptionNames(options, [...Object.keys(schema.entries), "settings", "signal", "onOutput", "onNote"]);
  validateOptions(schema, options);
}
