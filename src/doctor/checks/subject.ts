import { installed } from "../../vendors/packages.js";
import { probeChecks } from "../probe.js";
import { type BoundCheck, bindCheck } from "../run-checks.js";
import type { Subject, Survey } from "../survey.js";
import { deviceChecks } from "./devices.js";
import { holderChecks } from "./holders.js";
import { limitChecks } from "./limits.js";
import { packageChecks } from "./packages.js";
import { runtimeLockChecks } from "./runtime-lock.js";

/** The checks for one kind of device, root causes first. The probes are among them only if they are given a time limit. */
export function subjectChecks(survey: Survey, subject: Subject, probeTimeoutMs?: number): BoundCheck[] {
  const { checkup, exam } = subject;
  const own = checkup.checks.map((check) => bindCheck(check, exam));
  const checks = [
    ...deviceChecks(survey, subject),
    ...holderChecks(survey, subject),
    ...runtimeLockChecks(survey, subject),
    ...limitChecks(survey, subject),
    ...packageChecks(survey, subject),
    ...own,
    ...(probeTimeoutMs === undefined ? [] : probeChecks(survey, subject, probeTimeoutMs)),
  ];
  const absent = checkup.frameworks.filter(({ packages }) => !installed(exam.python, packages[0])).map(({ id }) => id);
  return checks.map((check) => {
    if (absent.some((id) => check.id.startsWith(`${id}.`))) return { id: check.id, run: () => undefined };
    const isUnread = check.id.startsWith("env.") && check.frameworks?.every((id) => absent.includes(id));
    return isUnread ? asWarning(check) : check;
  });
}

/** A variable that only an absent framework would read breaks nothing, unless the job has another interpreter. */
function asWarning(check: BoundCheck): BoundCheck {
  return {
    ...check,
    async run(earlier) {
      const finding = await check.run(earlier);
      return finding?.status === "fail" ? { ...finding, status: "warn" } : finding;
    },
  };
}
