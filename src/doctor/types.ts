import type { Duration } from "../common/duration.js";
import type { Environment } from "../host/host.js";

// The diagnosis as programs get it, from the library and as JSON. Fields may be added, but none changed or removed.

export interface DiagnoseOptions {
  /** The job's interpreter, or its virtual environment. The default is that of `VIRTUAL_ENV`, and then of `PATH`. */
  python?: string;
  /** The default is every accelerator of the host, or those of the enclosing lease. */
  kind?: string;
  /** Ids of checks, or their beginnings: `jax`, `torch.xla`, `tpu.lock`. */
  only?: readonly string[];
  skip?: readonly string[];
  /** Leases a device and has each framework compute on it. */
  probe?: boolean;
  /** How long each framework gets to do so. The default is 2 minutes. */
  probeTimeout?: Duration;
  /** The text of a failed job's log, to be explained. */
  log?: string;
  /** The environment that the job would have. The default is `process.env`. */
  env?: Environment;
}

export interface Diagnosis {
  schema: 1;
  /** No check has failed. */
  ok: boolean;
  simulated?: boolean;
  /** Root causes come before their consequences, and what a log shows comes first of all. */
  checks: CheckResult[];
  /** One for each installed framework that could use this host's devices. There are none under `only`. */
  verdicts: Verdict[];
  /** The interpreter that was inspected, with the versions of its frameworks and of what they load. */
  python?: { path: string; version: string; packages: Record<string, string> };
  warnings: string[];
}

export interface CheckResult {
  id: string;
  status: "pass" | "warn" | "fail" | "skip";
  summary: string;
  /** It may have several lines. On a check that passes, it is advice. */
  fix?: string;
  /** The check that has the root cause: the reason for a skip, or what confirms a log's message. */
  cause?: string;
  /** The line of the log that is being explained. */
  evidence?: string;
}

/** What would become of a program that was started now, in this environment. */
export interface Verdict {
  /** What the ids of its checks begin with, such as `torch.xla`. */
  framework: string;
  name: string;
  version: string;
  kind: string;
  /** `falls-back` is to the CPU, `waits` is for ever, and `needs-lease` is because others have the devices leased. */
  outcome: "runs" | "falls-back" | "waits" | "needs-lease" | "fails";
  summary: string;
  /** The id of the check that says why not. */
  cause?: string;
}
