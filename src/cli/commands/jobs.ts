import { usageError } from "../../common/errors.js";
import { plural, splitList } from "../../common/text.js";
import { DEFAULT_LIMIT, listWhole, queryJobs } from "../../history/job-list.js";
import type { JobList } from "../../history/types.js";
import { Machine } from "../../host/machine.js";
import { ownUid } from "../../host/users.js";
import { findJobs } from "../../job/find.js";
import { defineCommand, JSON_FLAG, type Values } from "../command.js";
import { isAll, parseCount } from "../flag-values.js";
import { printJobs, printWhole } from "../job-view.js";
import { print, printJson, say, warn } from "../output.js";
import { PERIOD_FLAGS } from "../period-flags.js";
import { printSimulated } from "../render.js";

const USUAL_ROWS = 30;

const FILTERS = {
  user: { value: "USER|all", short: "u", help: "whose jobs (default: yours, or everybody's for root)" },
  state: {
    value: "STATE,...",
    short: "s",
    isList: true,
    help: "waiting, running, succeeded, failed, timedOut, cancelled, skipped or lost",
  },
  ...PERIOD_FLAGS,
  limit: {
    value: "N|all",
    short: "n",
    help: `how many of the latest (default ${USUAL_ROWS}, or ${DEFAULT_LIMIT} with --json)`,
  },
} as const;

export const command = defineCommand({
  usage: "[ID...] [OPTIONS]",
  details:
    "Given an ID, it shows that job in full, or that sweep with its lines. The start of an id works too, as does a name.",
  flags: { ...FILTERS, ...JSON_FLAG },
  mostOperands: Number.POSITIVE_INFINITY,
  offers: "jobs",
  async run(values, ids) {
    const machine = new Machine();
    const list = ids.length > 0 ? lookUp(machine, ids, values) : search(machine, values);
    if (values.json) printJson(list);
    else {
      printSimulated(list);
      if (ids.length > 0) printEachWhole(list);
      else printList(list, values);
      for (const warning of list.warnings) warn(warning);
    }
    if (list.omitted > 0) say(`${plural(list.omitted, "older job")} left out; see --limit`, "dim");
    return 0;
  },
});

function search(
  machine: Machine,
  { user, state, since, until, limit, json }: Values<typeof FILTERS & typeof JSON_FLAG>,
) {
  const count = isAll(limit) ? Number.POSITIVE_INFINITY : limit && parseCount(limit, "--limit");
  const query = { user, states: statesIn(state), since, until, limit: count || (json ? undefined : USUAL_ROWS) };
  return queryJobs(machine, query, !json && state === undefined);
}

function statesIn(typed: string | undefined): string[] | undefined {
  return typed === undefined ? undefined : splitList(typed.replace(/timed +out/gi, "timedOut"));
}

function lookUp(machine: Machine, ids: string[], values: Values<typeof FILTERS>): JobList {
  const filter = Object.keys(FILTERS).find((flag) => flag !== "state" && flag in values);
  if (filter) throw usageError(`--${filter} cannot be used with an id`, "Give one of them.");
  return listWhole(machine, findJobs(machine, ids), statesIn(values.state));
}

function printList({ jobs, sweeps }: JobList, values: Values<typeof FILTERS>): void {
  const rows = [...sweeps, ...jobs].sort((a, b) => Date.parse(a.submittedAt) - Date.parse(b.submittedAt));
  const isFiltered = Object.keys(FILTERS).some((flag) => flag in values);
  if (rows.length === 0) print(isFiltered ? "No job matches." : "No job is recorded.");
  else printJobs(rows, { showsUser: values.user !== undefined || ownUid() === 0 });
}

function printEachWhole({ jobs, sweeps }: JobList): void {
  const alone = jobs.filter(({ sweep }) => !sweeps.some(({ id }) => id === sweep));
  for (const [index, job] of [...alone, ...sweeps].entries()) {
    if (index > 0) print();
    printWhole(job);
    const lines = jobs.filter(({ sweep }) => sweep === job.id);
    if (lines.length === 0) continue;
    print();
    printJobs(lines, { showsUser: false, showsSweep: false });
  }
}
