import type { ErrorDescription } from "../common/errors.js";
import type { DiagnoseOptions, Diagnosis } from "../doctor/types.js";

// What passes between a client, its driver on the head (python/chipmux/ray) and the agent on each host. The client
// ships the other two, so only the driver's log, which a later release may be asked to read, has a version.

export const LOG_FORMAT = 1;

export interface Shape {
  type: string;
  /** Every name that Ray's labels may have for the type. */
  spellings: string[];
  chips: number;
  chipsPerHost: number;
  /** Only if one was asked for. */
  topology?: string;
}

/** A `.tar.gz` on the client, which the head and each host keep under the hash of its contents. */
interface Upload {
  hash: string;
  path?: string;
}

export type Task =
  | { type: "command"; command: readonly string[] }
  /** `args` and the result are V8's serialization, in base64. */
  | { type: "function"; module: string; name: string; args: string }
  /** For ranks that Ray starts: the result has the variables to set, as null those to unset, and a `Guardianship`. */
  | { type: "environment" };

export interface RetryPolicy {
  count: number;
  backoffMs: number;
}

/** As much of a plan as it takes to start agents. */
export interface AgentPlan {
  id: string;
  runtime: Upload;
  graceMs: number;
  hostTimeoutMs: number;
}

export interface Plan extends AgentPlan {
  shape: Shape;
  slices: number;
  replicas: boolean;
  perChip: boolean;
  linger: boolean;
  env: Record<string, string>;
  /** Names the folder on each host in which this project's runs work. */
  project: string;
  folder?: Upload & { files: number; bytes: number };
  setup?: { command: string; hash: string };
  waitMs?: number;
  preemptSignal: string;
  retries: Partial<Record<"RANK_FAILED" | "HOST_LOST", RetryPolicy>>;
  /** Without one, the slices are kept for the tasks that the client will send. */
  task?: Task;
}

export interface DoctorPlan extends AgentPlan {
  shape?: Shape;
  doctor: Pick<DiagnoseOptions, "python" | "only" | "skip">;
}

/** A host's place in one attempt. */
export interface Place {
  attempt: number;
  sliceId: number;
  worker: number;
  /** Of the hosts of its slice, in worker order. */
  addresses: string[];
  /** As Ray's label has it, which may be empty. */
  topology: string;
}

export interface Ports {
  jax: number;
  torch: number;
}

export interface Coordinator extends Ports {
  address: string;
}

export type ToAgent =
  | { type: "prepare"; plan: Plan; place: Place }
  | { type: "examine"; plan: DoctorPlan; place: Pick<Place, "worker" | "addresses"> }
  | { type: "start"; task: Task; coordinator: Coordinator }
  /** `stop` ends the task, and `notice` passes on a preemption. */
  | { type: "stop" | "notice" | "ping" }
  /** Ends the agent, and says how the attempt has ended. */
  | { type: "close"; ending?: { exitCode?: number; cancelled?: boolean; error?: string } };

export type Stream = "stdout" | "stderr";

export interface RankEnding {
  /** As a shell would report it. */
  exitCode: number;
  signal?: string;
}

/** These go from an agent to the client as they are. */
type Relayed =
  | { type: "output"; rank: number; stream: Stream; text: string }
  | { type: "note"; message: string }
  /** It follows all of the rank's output. */
  | ({ type: "result"; rank: number; value?: unknown } & RankEnding);

export type FromAgent =
  | Relayed
  | { type: "ready"; ranks: number; ports: Ports; versions?: Record<string, string> }
  | { type: "examined"; diagnosis: Diagnosis }
  /** Sent at once, while the rank's leftovers may still be ending. `what` follows the rank's name in a sentence. */
  | ({ type: "failing"; rank: number; what: string } & RankEnding)
  | { type: "preempted" }
  | { type: "failed"; error: Failure };

export interface SliceHost {
  /** The slice's name. */
  slice: string;
  worker: number;
  address: string;
}

export type Failure = ErrorDescription & Partial<RankEnding> & { rank?: number };

/** A line of the driver's log. */
export type LogRecord =
  | Relayed
  | { type: "need"; hash: string }
  /** From here on, a run with a task does not need its client. */
  | { type: "accepted" }
  | { type: "ready"; attempt: number; hosts: SliceHost[]; ranks: number }
  | { type: "done"; failure?: Failure }
  | { type: "examined"; host: SliceHost; diagnosis?: Diagnosis; error?: Failure }
  | { type: "ended"; error?: Failure };
