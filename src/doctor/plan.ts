import { installed } from "../vendors/packages.js";
import { deviceSteps } from "./checks/devices.js";
import { holderSteps } from "./checks/holders.js";
import { limitSteps } from "./checks/limits.js";
import { packageSteps } from "./checks/packages.js";
import { probeSteps } from "./probe.js";
import type { Step } from "./steps.js";
import type { Subject, Survey } from "./survey.js";

/** The steps for one kind of device, root causes first. With a time limit for them, the probes are among them. */
export function planSubject(survey: Survey, subject: Subject, probeTimeoutMs?: number): Step[] {
  const { checkup, exam } = subject;
  const own = checkup.checks.map((check): Step => ({ ...check, run: () => check.run(exam) }));
  const steps = [
    ...deviceSteps(survey, subject),
    ...holderSteps(survey, subject),
    ...limitSteps(survey, subject),
    ...packageSteps(survey, subject),
    ...own,
    ...(probeTimeoutMs === undefined ? [] : probeSteps(survey, subject, probeTimeoutMs)),
  ];
  const present = checkup.frameworks.filter(({ packages }) => installed(exam.python, packages[0])).map(({ id }) => id);
  const absent = checkup.frameworks.map(({ id }) => id).filter((id) => !present.includes(id));
  return steps.map((step) => {
    if (absent.some((id) => step.id.startsWith(`${id}.`))) return { id: step.id, run: () => undefined };
    const isUnread = step.id.startsWith("env.") && step.frameworks?.every((id) => absent.includes(id));
    return isUnread ? asWarning(step) : step;
  });
}

/** A variable that only an absent framework would read breaks nothing, unless the job has another interpreter. */
function asWarning(step: Step): Step {
  return {
    ...step,
    async run(earlier) {
      const finding = await step.run(earlier);
      return finding?.status === "fail" ? { ...finding, status: "warn" } : finding;
    },
  };
}
