import * as v from "valibot";
import { groupBy, withoutUndefined } from "../common/collections.js";
import { parseDuration } from "../common/duration.js";
import { usageError } from "../common/errors.js";
import { checkOptionNames } from "../common/options.js";
import { validateOptions } from "../common/validate.js";
import { Machine } from "../host/machine.js";
import { hostChecks } from "./checks/host.js";
import { pluginChecks } from "./checks/plugins.js";
import { subjectChecks } from "./checks/subject.js";
import { chooseChecks } from "./choose-checks.js";
import { explainLog } from "./explain.js";
import { describePython } from "./python/versions.js";
import { runChecks } from "./run-checks.js";
import { storageChecks } from "./storage/index.js";
import { takeSurvey } from "./survey.js";
import type { DiagnoseOptions, Diagnosis, Verdict } from "./types.js";
import { giveVerdicts } from "./verdicts.js";

const DEFAULT_PROBE_TIMEOUT = "2m";

const optionsSchema = v.object({
  python: v.optional(v.string()),
  kind: v.optional(v.string()),
  only: v.optional(v.array(v.string())),
  skip: v.optional(v.array(v.string())),
  probe: v.optional(v.boolean()),
  probeTimeout: v.optional(v.union([v.number(), v.string()])),
  log: v.optional(v.string()),
});

/**
 * Whether a program would really use this host's devices, and if not, why: the object that `chipmux doctor --json`
 * prints. It changes nothing, and without `probe` it takes no device and imports no framework.
 */
export async function diagnose(options: DiagnoseOptions = {}): Promise<Diagnosis> {
  checkOptionNames(options, [...Object.keys(optionsSchema.entries), "env"]);
  validateOptions(optionsSchema, options);
  const probeTimeoutMs = parseDuration(options.probeTimeout ?? DEFAULT_PROBE_TIMEOUT, "the probe's timeout");
  if (probeTimeoutMs === 0) throw usageError("a timeout of 0 would stop the probe at once", "Try 2m.");

  const survey = await takeSurvey(new Machine(options.env), options);
  const examined = survey.subjects
    .filter(({ devices }) => devices.length > 0)
    .map((subject) => ({
      subject,
      checks: subjectChecks(survey, subject, options.probe ? probeTimeoutMs : undefined),
    }));
  const applicable = [
    ...hostChecks(survey, options.kind),
    ...examined.flatMap(({ checks }) => checks),
    ...(await pluginChecks(survey)),
    ...storageChecks(survey),
  ];
  const results = await runChecks(chooseChecks(survey, applicable, options));

  const explained = options.log === undefined ? [] : explainLog(options.log, survey, results);
  const shown = [...explained, ...results.values()].map(({ outcome: _, ...result }) => result);
  const verdicts = options.only
    ? []
    : examined.flatMap(({ subject, checks }) => giveVerdicts(subject, checks, results));
  return withoutUndefined({
    schema: 1,
    ok: !shown.some(({ status }) => status === "fail"),
    simulated: survey.listing.simulated,
    checks: shown,
    verdicts: firstForEachFramework(verdicts),
    python: describePython(survey),
    warnings: survey.machine.warnings,
  });
}

/** On a host with two kinds that a framework can use, it takes the first. */
function firstForEachFramework(verdicts: readonly Verdict[]): Verdict[] {
  return [...groupBy(verdicts, ({ framework }) => framework).values()].flatMap(([first]) => first ?? []);
}
