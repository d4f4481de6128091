import { formatDuration, parseDuration } from "../../common/duration.js";
import { ChipmuxError, usageError } from "../../common/errors.js";
import { toList } from "../../history/job-list.js";
import { isActive } from "../../history/types.js";
import { Machine } from "../../host/machine.js";
import { haveEnded, watchJobs } from "../../job/await-jobs.js";
import { findJobs } from "../../job/find.js";
import { defineCommand, JSON_FLAG } from "../command.js";
import { describeEnd, exitCodeFor } from "../job-end.js";
import { print, printJson, warn } from "../output.js";

export const command = defineCommand({
  usage: "ID... [OPTIONS]",
  details:
    "It exits with 0 if all have succeeded. Otherwise it takes the exit code of the first in your list that has not.",
  flags: {
    timeout: { value: "TIME", help: "give up after this long, with exit code 124; the jobs go on" },
    ...JSON_FLAG,
  },
  mostOperands: Number.POSITIVE_INFINITY,
  offers: "live jobs",
  async run({ timeout, json }, ids) {
    const timeoutMs = timeout === undefined ? undefined : parseDuration(timeout, "--timeout");
    const machine = new Machine(process.env, warn);
    const named = findJobs(machine, ids);
    if (named.length === 0) throw usageError("wait needs a job's id", "`chipmux jobs` shows the ids.");
    const jobs = await watchJobs(
      named,
      haveEnded,
      timeoutMs === undefined ? undefined : AbortSignal.timeout(timeoutMs),
    );
    const unfinished = jobs.flatMap(({ info }) => (isActive(info.state) ? info.id : []));
    if (unfinished.length > 0) {
      const message = `${unfinished.join(", ")} did not end within ${formatDuration(timeoutMs ?? 0)}`;
      throw new ChipmuxError("TIMED_OUT", message, "Nothing has been stopped. Wait again, or see `chipmux jobs`.");
    }
    if (json) printJson(toList(machine, jobs));
    else
      for (const { info } of jobs)
        print(`${info.id} ${info.state === "succeeded" ? "has succeeded" : describeEnd(info)}`);
    return jobs.map(exitCodeFor).find(Boolean) ?? 0;
  },
});
