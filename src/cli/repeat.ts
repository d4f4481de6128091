import { withoutUndefined } from "../common/collections.js";
import type { Submission } from "../history/details.js";
import type { StoredJob } from "../history/stored-job.js";
import type { Environment } from "../host/host.js";
import { shellForLines } from "../job/sweep/shell.js";

// How a recorded job is started again: as the words that a user would type.

const COMMANDS: Partial<Record<Submission["type"], string[]>> = {
  run: ["run"],
  line: ["run"],
  container: ["container"],
  slice: ["slice", "run"],
};
const DURATIONS = ["wait", "timeout", "requireUse", "grace", "backoff", "hostBackoff", "hostTimeout"];
/** The options whose `false` has a flag. */
const NEGATED = ["wait", "linger", "upload"];

/** What describes the login, the scheduler's grant or the lease that a command is typed under, rather than the job. */
const OF_THE_PRESENT =
  /^(CHIPMUX_|SSH_|TMUX|SLURM_|PBS_|XDG_(RUNTIME_DIR|SESSION)|DBUS_|KRB5CCNAME$|(STY|TERM|DISPLAY|_)$)|_VISIBLE_|VE_NODE_NUMBER|_VEN(ODE|UMA)LIST/;

/** Undefined for a job that no command could start, such as a call of a function on a slice. */
export function argumentsToRepeat(
  { type, command, name, options }: Submission,
  env: Environment,
  changes: object,
): string[] | undefined {
  const words = type === "line" ? [...shellForLines(env), String(command)] : command;
  const start = COMMANDS[type];
  // The command uploads only the folder that it is typed in.
  const uploadsElsewhere = typeof options?.upload === "string" && options.upload !== ".";
  if (!start || !Array.isArray(words) || uploadsElsewhere) return undefined;
  const flags = Object.entries({ ...options, ...withoutUndefined({ name, ...changes }) }).flatMap(([option, value]) =>
    flagsFor(type, option, value),
  );
  return [...start, ...flags, "--", ...words];
}

function flagsFor(type: Submission["type"], option: string, value: unknown): string[] {
  const flag = option.replace(/[A-Z]/g, (letter) => `-${letter.toLowerCase()}`);
  if (value === false) return NEGATED.includes(option) ? [`--no-${flag}`] : [];
  const isUsual = option === "wait" || (type === "slice" && (option === "linger" || option === "capture"));
  if (value === true) return isUsual ? [] : [`--${flag}`];
  if (option === "upload") return [];
  if (option === "env") return Object.entries(value as object).map(([name, text]) => `--env=${name}=${text}`);
  return [`--${flag}=${value}${typeof value === "number" && DURATIONS.includes(option) ? "ms" : ""}`];
}

export function environmentToRepeat(job: StoredJob, present: Environment): Environment {
  const { line } = job.info;
  const entries = (from: Environment, isPresent: boolean) =>
    Object.entries(from).filter(([name, value]) => value !== undefined && OF_THE_PRESENT.test(name) === isPresent);
  const own = line === undefined ? [] : [["CHIPMUX_BATCH_LINE", String(line)]];
  return Object.fromEntries([...entries(job.environment() ?? present, false), ...entries(present, true), ...own]);
}
