import * as v from "valibot";
import { withoutUndefined } from "../common/collections.js";
import { parseDuration } from "../common/duration.js";
import { usageError } from "../common/errors.js";
import { checkOptionNames } from "../common/options.js";
import { validate } from "../common/validate.js";
import { Machine } from "../host/machine.js";
import { hostChecks, pluginChecks } from "./checks/host.js";
import { subjectChecks } from "./checks/subject.js";
import { explainLog } from "./explain.js";
import { describePython } from "./python/versions.js";
import { idMatcher, runChecks } from "./run-checks.js";
import { storageChecks } from "./storage/index.js";
import { type Survey, takeSurvey } from "./survey.js";
import type { DiagnoseOptions, Diagnosis } from "./types.js";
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
  validate(optionsSchema, options, (problem) => usageError(problem, "Correct that option and try again."));
  const probeTimeoutMs = parseDuration(options.probeTimeout ?? DEFAULT_PROBE_TIMEOUT, "the probe's timeout");
  if (probeTimeoutMs === 0) throw usageError("a timeout of 0 would stop the probe at once", "Try 2m.");

  const survey = await takeSurvey(new Machine(options.env), options);
  const plans = survey.subjects
    .filter(({ devices }) => devices.length > 0)
    .map((subject) => ({
      subject,
      checks: subjectChecks(survey, subject, options.probe ? probeTimeoutMs : undefined),
    }));
  const checks = [
    ...hostChecks(survey, options.kind),
    ...plans.flatMap((plan) => plan.checks),
    ...(await pluginChecks(survey)),
    ...storageChecks(survey),
  ];
  const known = [...checks.map(({ id }) => id), ...idsOfEveryKind(survey)];
  const isNamed = options.only ? idMatcher(options.only, known) : () => true;
  // Without its interpreter a framework's checks find nothing to look at, which must not pass for health.
  const frameworks = plans.flatMap(({ subject }) => subject.checkup.frameworks);
  const needsPython = checks.some(({ id }) => isNamed(id) && frameworks.some((it) => id.startsWith(`${it.id}.`)));
  const isWanted = (id: string) =>
    isNamed(id) || (id === "env.python" && needsPython && survey.interpreter.finding.status === "fail");
  const isSkipped = options.skip ? idMatcher(options.skip, known) : () => false;
  const results = await runChecks(checks.filter(({ id }) => isWanted(id) && !isSkipped(id)));

  const explained = options.log === undefined ? [] : explainLog(options.log, survey, results);
  const shown = [...explained, ...results.values()].map(({ outcome: _, ...check }) => check);
  const verdicts = options.only ? [] : plans.flatMap((plan) => giveVerdicts(plan.subject, plan.checks, results));
  return withoutUndefined({
    schema: 1,
    ok: !shown.some(({ status }) => status === "fail"),
    simulated: survey.listing.simulated,
    checks: shown,
    // On a host with two kinds that a framework can use, it takes the first.
    verdicts: verdicts.filter(
      ({ framework }, index) => verdicts.findIndex((it) => it.framework === framework) === index,
    ),
    python: describePython(survey),
    warnings: survey.machine.warnings,
  });
}

/** So that one list of ids serves every host of a cluster. */
function idsOfEveryKind(survey: Survey): string[] {
  return survey.subjects.flatMap((subject) => subjectChecks(survey, subject, 1)).map(({ id }) => id);
}
