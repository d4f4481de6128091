import { ChipmuxError, errnoOf, usageError } from "../../common/errors.js";
import { shellQuote } from "../../common/text.js";
import type { StoredJob } from "../../history/stored-job.js";
import { isActive } from "../../history/types.js";
import { Machine } from "../../host/machine.js";
import { ownUid } from "../../host/users.js";
import { allClaims } from "../../inventory/claims.js";
import { findJobs } from "../../job/find.js";
import { defineCommand } from "../command.js";
import { dispatch } from "../dispatch.js";
import { refuseBoth } from "../flag-values.js";
import { warn } from "../output.js";
import { argumentsToRepeat, environmentToRepeat } from "../repeat.js";

export const command = defineCommand({
  usage: "ID [OPTIONS]",
  details:
    "The new job has the same command, folder, environment and options, except --after. It runs in the background if\n" +
    "the first one did.",
  flags: {
    detach: { short: "d", help: "run it in the background, and print its id" },
    foreground: { help: "run it on this terminal" },
    timeout: { value: "TIME", help: "a new time limit, in place of the first job's" },
    json: { help: "print errors, and a detached job's id, as JSON" },
  },
  mostOperands: 1,
  offers: "ended jobs",
  async run({ detach, foreground, timeout, json }, typed) {
    refuseBoth({ detach, foreground }, "detach", "foreground");
    const machine = new Machine(process.env, warn);
    const [job, ...others] = findJobs(machine, typed);
    if (!job || others.length > 0) throw usageError("rerun needs one job's id", "`chipmux jobs` shows the ids.");
    requireRepeatable(machine, job);
    const { submission, info } = job;
    const isDetached = !foreground && (detach || (submission?.type === "run" && submission.log !== undefined));
    const env = environmentToRepeat(job, process.env);
    const args = submission && argumentsToRepeat(submission, env, { timeout, json, detach: isDetached || undefined });
    if (!args)
      throw usageError(
        `the history has no command for ${info.id} that could be run again`,
        "Start it as you did before.",
      );
    enter(submission.cwd ?? ".");
    for (const name of Object.keys(process.env)) delete process.env[name];
    Object.assign(process.env, env);
    return dispatch(args);
  },
});

function requireRepeatable(machine: Machine, { uid, submission, info }: StoredJob): void {
  // Not even root, who would run another's command with every right.
  if (uid !== ownUid())
    throw new ChipmuxError(
      "PERMISSION_DENIED",
      `${info.id} belongs to ${info.user}`,
      `Only ${info.user} can run it again.`,
    );
  if (submission?.type === "sweep") {
    const fix = `To run the lines that have not succeeded: cd ${shellQuote(info.cwd ?? ".")} && chipmux ${info.command} --resume`;
    throw usageError(`${info.id} is a sweep`, fix);
  }
  if (isActive(info.state) || allClaims(machine).some(({ job }) => job === info.id)) {
    const fix = `Stop it with \`chipmux cancel ${info.id}\`, or start a second one with \`chipmux run\`.`;
    throw new ChipmuxError(
      "STILL_IN_USE",
      `${info.id} is still ${info.state === "waiting" ? "waiting" : "running"}`,
      fix,
    );
  }
}

function enter(folder: string): void {
  try {
    process.chdir(folder);
  } catch (error) {
    const message = `cannot enter the job's folder, ${folder} (${errnoOf(error)})`;
    throw new ChipmuxError("BAD_FILE", message, "Put it back, or start the job anew with `chipmux run`.");
  }
}
