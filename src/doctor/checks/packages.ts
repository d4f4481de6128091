import { admits } from "../../common/requirement.js";
import { listChoices, plural, shellQuote } from "../../common/text.js";
import { type Finding, type Framework, fail, type Python, pass, warn } from "../../vendors/checkup.js";
import {
  describePackage,
  fixRequirement,
  frameworkCheck,
  installed,
  reinstallCommand,
  requirementsOf,
} from "../../vendors/packages.js";
import { type BoundCheck, bindCheck } from "../run-checks.js";
import type { Subject, Survey } from "../survey.js";

/** What holds for every framework: it is whole, it is there once, and it has what it declares. */
export function packageChecks({ subjects }: Survey, { vendor, checkup, exam }: Subject): BoundCheck[] {
  const mainPackages = subjects.flatMap((subject) => subject.checkup.frameworks.map(({ packages }) => packages[0]));
  const checks = checkup.frameworks.flatMap((framework) => {
    const others = mainPackages.filter((name) => !framework.packages.includes(name));
    return [
      frameworkCheck(framework, "copies", (python) => judgeCopies(python, framework)),
      frameworkCheck(framework, "requirements", (python) => judgeRequirements(python, framework, others)),
      frameworkCheck(framework, "libraries", (python) => judgeLibraries(python, framework)),
    ];
  });
  const anyFramework: BoundCheck = {
    id: `${vendor.kind}.frameworks`,
    run() {
      const { python } = exam;
      const [first] = checkup.frameworks;
      if (!python || !first || checkup.frameworks.some(({ packages }) => installed(python, packages[0])))
        return undefined;
      return {
        status: "skip",
        summary: `${python.path} has no ${listChoices(checkup.frameworks.map(({ name }) => name))}`,
        fix: `Name the job's interpreter with --python PATH, or: ${python.pip("install", ...first.install)}`,
      };
    },
  };
  return [anyFramework, ...checks.map((check) => bindCheck(check, exam))];
}

const packagesOf = (python: Python, { packages }: Framework) =>
  packages.flatMap((name) => installed(python, name) ?? []);

function judgeCopies(python: Python, { packages }: Framework): Finding {
  for (const name of packages) {
    const [first, ...rest] = python.copiesOf(name);
    const other = rest.find(({ folder, version }) => folder === first?.folder || version !== first?.version);
    if (!first || !other) continue;
    if (other.folder === first.folder) {
      return warn(
        `${first.folder} has both ${describePackage(first)} and ${other.version}, so its files may be a mixture`,
        `Repeat ${python.pip("uninstall", name)} until none is left, and install it again.`,
      );
    }
    return warn(
      `${describePackage(first)} in ${first.folder} is imported, and hides ${other.version} in ${other.folder}`,
      `If you meant the hidden one: ${python.pip("uninstall", name)}, or take ${shellQuote(first.folder)} off PYTHONPATH`,
    );
  }
  return pass("No other version of it is on the import path");
}

function judgeRequirements(python: Python, framework: Framework, others: string[]): Finding {
  const problems = packagesOf(python, framework).flatMap((owner): Finding[] => {
    const needs = `${describePackage(owner)} needs`;
    if (!admits(owner.requiresPython ?? "", python.version)) {
      const fix = "Make a virtual environment with such a Python, and install it there.";
      return [fail(`${needs} Python ${owner.requiresPython}, and this is ${python.version}`, fix)];
    }
    // A runtime has a check of its own, which knows what its absence leads to.
    const requirements = requirementsOf(python, owner).filter(({ name }) => !framework.runtimes?.includes(name));
    return requirements.flatMap((requirement) => {
      const { name, range } = requirement;
      const present = installed(python, name);
      if (present && admits(range, present.version)) return [];
      const summary = `${needs} ${name}${range}, but ${present?.version ?? "none"} is installed`;
      // Other packages' bounds are often only cautious.
      const status = !present || framework.packages.includes(name) ? fail : warn;
      return status(summary, fixRequirement(python, requirement, others));
    });
  });
  const worst = problems.find(({ status }) => status === "fail") ?? problems[0];
  if (!worst) return pass("It has all that it declares");
  if (problems.length === 1) return worst;
  const summary = `${worst.summary}, with ${plural(problems.length - 1, "more requirement")} unmet`;
  return { ...worst, summary, fix: `${worst.fix}\nTo meet them all: ${python.pip("install", ...framework.install)}` };
}

function judgeLibraries(python: Python, framework: Framework): Finding {
  for (const owner of packagesOf(python, framework)) {
    const [lost] = owner.lostLibraries();
    if (lost === undefined) continue;
    return fail(
      `${describePackage(owner)} is installed, but ${lost} is missing or empty`,
      reinstallCommand(python, owner),
    );
  }
  return pass("Its native libraries are there");
}
