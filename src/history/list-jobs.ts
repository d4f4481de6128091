import { checkOptionNames } from "../common/options.js";
import { Machine } from "../host/machine.js";
import { queryJobs } from "./job-list.js";
import type { JobList, JobQuery } from "./types.js";

/** Past and present jobs: the object that `chipmux jobs --json` prints. */
export async function listJobs(query: JobQuery = {}): Promise<JobList> {
  checkOptionNames(query, ["user", "states", "since", "until", "limit", "env"]);
  return queryJobs(new Machine(query.env), query);
}
