import type { MarkerValues, Requirement } from "../common/requirement.js";
import type { Environment, Host } from "../host/host.js";
import type { Slice, VendorDevice } from "./vendor.js";

// What the doctor knows about each built-in kind of device. As with a vendor, it is plain functions that return plain data.

export interface Checkup<D extends VendorDevice = VendorDevice> {
  /** What a sentence calls the kind: `TPU`, `Vector Engine`. */
  noun: string;
  frameworks: Framework[];
  /** Root causes first. */
  checks: Check<D>[];
  /** The most specific first. */
  symptoms: Symptom<D>[];
  /** How to get a driver for a device that has no node. */
  driverFix?(exam: Exam<D>, device: D): string;
  /** Nodes that every job needs besides the device's own. */
  sharedNodes?(device: D): string[];
  /** The devices that a program in this environment would open. Only for a kind that admits one process at a time. */
  wouldOpen?(exam: Exam<D>): D[];
  /** Who heeds the vendor's `runtimeLock`. */
  lock?: { frameworks: string[]; isSkipped(env: Environment): boolean };
  /** Its runtime needs much locked memory, and this many open files. */
  limits?: { openFiles?: number };
}

/** All that a check may look at. */
export interface Exam<D extends VendorDevice = VendorDevice> {
  host: Host;
  /** Every device of the kind, in index order. */
  all: D[];
  slice?: Slice;
  inContainer: boolean;
  /** Absent if there is no interpreter that works. */
  python?: Python;
}

export interface Check<D extends VendorDevice = VendorDevice> {
  id: string;
  /** The checks that it would only repeat if one of them had failed. */
  after?: string[];
  /** The ids of the frameworks that it bears on. The default is all of the kind's. */
  frameworks?: string[];
  /** Undefined if there is nothing to check. */
  run(exam: Exam<D>): Finding | undefined | Promise<Finding | undefined>;
}

export interface Finding {
  status: "pass" | "warn" | "fail" | "skip";
  summary: string;
  fix?: string;
  /** What becomes of a program. A failure makes it fail unless this says otherwise. */
  outcome?: "falls-back" | "waits" | "needs-lease";
  /** The line of a program's output that shows it. */
  evidence?: string;
}

export interface Framework {
  /** It begins the ids of its checks. */
  id: string;
  name: string;
  /** The packages that are released together. The framework is installed if the first is. */
  packages: [string, ...string[]];
  /** The packages that drive the device for it. Its checkup judges them. */
  runtimes?: string[];
  /** What to give pip. */
  install: string[];
  probe: {
    /** A function of `python/chipmux/probes/compute.py`. */
    function: string;
    /** What that reports when it has run on this kind of device. */
    platform: string;
    /** Variables that keep it off every other kind. */
    env?: Environment;
    /** The start of the name under which a profile lists that device's operations. */
    profilePlane?: string;
  };
  /** Whether the environment tells it to use the CPU. */
  asksForCpu?(env: Environment): boolean;
}

/** A message in a failed job's log. */
export interface Symptom<D extends VendorDevice = VendorDevice> {
  id: string;
  /** Matches within one line. */
  pattern: RegExp;
  /** The checks that would show its cause if that were still there, the likeliest first. */
  checks: string[];
  /** It only reports that something else has gone wrong, so any other message says more. */
  isVague?: true;
  /** What to say when none of its checks finds anything. */
  explain(exam: Exam<D>, match: RegExpMatchArray): Finding;
}

/** The interpreter that a job would use. Its paths are the job's own: `CHIPMUX_ROOT` is not applied. */
export interface Python {
  path: string;
  version: string;
  markers: MarkerValues;
  /** Every installed copy of a package, the one that gets imported first. */
  copiesOf(name: string): PythonPackage[];
  /** The command that runs pip on this interpreter with these arguments. */
  pip(verb: "install" | "uninstall", ...words: string[]): string;
  hasFile(path: string): boolean;
  readFile(path: string): string | undefined;
}

export interface PythonPackage {
  /** Normalized. */
  name: string;
  version: string;
  /** The `site-packages` that it lies in. */
  folder: string;
  requires: Requirement[];
  requiresPython?: string;
  /** The native libraries that it installed, and that are now missing or empty. */
  lostLibraries(): string[];
}

export const pass = (summary: string): Finding => ({ status: "pass", summary });
export const warn = (summary: string, fix: string): Finding => ({ status: "warn", summary, fix });
export const fail = (summary: string, fix: string): Finding => ({ status: "fail", summary, fix });
export const fallsBack = (summary: string, fix: string): Finding => ({ ...fail(summary, fix), outcome: "falls-back" });
