import { withoutUndefined } from "../common/collections.js";
import { installed } from "../vendors/packages.js";
import type { BoundCheck, Results } from "./run-checks.js";
import type { Subject } from "./survey.js";
import type { Verdict } from "./types.js";

const SENTENCES: Record<Verdict["outcome"], (noun: string) => string> = {
  runs: (noun) => `will use the ${noun}`,
  "falls-back": (noun) => `will run on the CPU, not the ${noun}`,
  waits: () => "will wait for ever if it is started only here",
  "needs-lease": (noun) => `will use the ${noun} under \`chipmux run\`, and only there`,
  fails: (noun) => `will not start on the ${noun}`,
};

/** @param checks The subject's own. The first of them that decides a program's fate is the cause. */
export function giveVerdicts(
  { vendor, checkup, exam }: Subject,
  checks: readonly BoundCheck[],
  results: Results,
): Verdict[] {
  return checkup.frameworks.flatMap(({ id, name, packages }) => {
    const version = installed(exam.python, packages[0])?.version;
    if (version === undefined) return [];
    const relevant = checks
      .filter(({ frameworks }) => frameworks?.includes(id) ?? true)
      .flatMap((check) => results.get(check.id) ?? []);
    // A framework that has turned to the CPU never meets the device's troubles.
    const decisive =
      relevant.find(({ outcome }) => outcome === "falls-back") ??
      relevant.find(({ status }) => status === "fail") ??
      relevant.find(({ outcome }) => outcome);
    const outcome = decisive ? (decisive.outcome ?? "fails") : "runs";
    const summary = `${name} ${version} ${SENTENCES[outcome](checkup.noun)}`;
    return withoutUndefined({ framework: id, name, version, kind: vendor.kind, outcome, summary, cause: decisive?.id });
  });
}
