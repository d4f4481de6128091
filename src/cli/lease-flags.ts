import type { JobOptions } from "../job/options.js";
import type { LeaseOptions, WaitStatus } from "../lease/options.js";
import type { Values } from "./command.js";
import { isAll, optionalCount, optionalList, refuseBoth } from "./flag-values.js";
import { say, warn } from "./output.js";

export const LEASE_FLAGS = {
  kind: {
    value: "KIND",
    short: "k",
    help: "tpu, ve, mblt, cuda or cpu; needed unless the host has one kind of accelerator",
  },
  chips: { value: "N|all", short: "n", help: "how many devices (default 1)" },
  devices: { value: "ID,...", offers: "devices", isList: true, help: "exactly these devices, such as tpu:0,tpu:1" },
  wait: { value: "TIME", help: "give up, with exit code 75, after this long in the queue" },
  "no-wait": { help: "give up at once if the devices are not free" },
  adopt: { help: "also accept devices that your own processes already have open without a lease" },
  note: { value: "TEXT", help: "a remark that everybody sees in `chipmux queue`" },
  name: { value: "NAME", help: "a name to use in place of its id; `chipmux queue` shows it" },
} as const;

export const JOB_FLAGS = {
  after: {
    value: "ID,...",
    offers: "jobs that may succeed",
    isList: true,
    help: "start once these jobs have succeeded; skip it if one does not",
  },
  retries: { value: "N", help: "after a failure, try again up to N times, on other devices if any are free" },
  timeout: { value: "TIME", help: "stop a job, with exit code 124, once it has run this long" },
  "require-use": {
    value: "TIME",
    help: "stop a job, with exit code 1, if it runs this long without opening its devices",
  },
  grace: { value: "TIME", help: "how long processes get between TERM and KILL (default 10s)" },
  isolate: { help: "hide all other devices from the job (needs bubblewrap)" },
  linger: { help: "wait for the processes that a command leaves running, even if it has failed" },
  "no-linger": { help: "stop the processes that a command leaves running, even if it has succeeded" },
} as const;

export const JOIN_SLICE_FLAG = {
  "join-slice": {
    help: "take the whole host and keep its place in the TPU slice, for a program that runs on every host",
  },
} as const;

export function leaseOptions(values: Values<typeof LEASE_FLAGS>): LeaseOptions {
  const { kind, chips, devices, wait, adopt, note, name } = values;
  refuseBoth(values, "wait", "no-wait");
  return {
    kind,
    chips: isAll(chips) ? "all" : optionalCount(chips, "--chips"),
    devices: optionalList(devices),
    wait: values["no-wait"] ? false : wait,
    adopt,
    note,
    name: name?.trim(),
    onWait: sayWaiting,
    onWarning: warn,
  };
}

export function jobOptions(values: Values<typeof LEASE_FLAGS & typeof JOB_FLAGS>): JobOptions {
  const { timeout, grace, isolate, after, retries } = values;
  refuseBoth(values, "linger", "no-linger");
  const linger = values["no-linger"] ? false : values.linger;
  return {
    ...leaseOptions(values),
    timeout,
    requireUse: values["require-use"],
    grace,
    isolate,
    linger,
    after: optionalList(after),
    retries: optionalCount(retries, "--retries", 0),
  };
}

export function sayWaiting({ id, position, reason }: WaitStatus): void {
  say(`waiting at position ${position} in the queue, as ${id}: ${reason}`);
}
