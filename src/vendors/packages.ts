import { admits, appliesTo, type Requirement } from "../common/requirement.js";
import type { Check, Exam, Finding, Framework, Python, PythonPackage } from "./checkup.js";
import type { VendorDevice } from "./vendor.js";

export function installed(python: Python | undefined, ...names: string[]): PythonPackage | undefined {
  return names.flatMap((name) => python?.copiesOf(name) ?? [])[0];
}

export function describePackage({ name, version }: PythonPackage): string {
  return `${name} ${version}`;
}

/** The command that writes a package's files again, and changes nothing else. */
export function reinstallCommand(python: Python, { name, version }: PythonPackage): string {
  return python.pip("install", "--force-reinstall", "--no-deps", `${name}==${version}`);
}

/** What a package needs on this interpreter, with one of its extras if that is named. */
export function requirementsOf(python: Python, { requires }: PythonPackage, extra = ""): Requirement[] {
  return requires.filter((requirement) => appliesTo(requirement, { ...python.markers, extra }));
}

/**
 * The command that meets a requirement. It comes with a warning if it would break another framework that now works.
 * @param others The packages of the other frameworks.
 */
export function fixRequirement(python: Python, { name, range }: Requirement, others: string[], extra = ""): string {
  const install = python.pip("install", name + range);
  const present = installed(python, name);
  const pinned = range.match(/^==([^,]+?)(?:\.\*)?$/)?.[1];
  for (const other of others.flatMap((name) => installed(python, name) ?? [])) {
    const theirs = requirementsOf(python, other, extra).find((requirement) => requirement.name === name)?.range ?? "";
    const excludesUs = pinned ? !admits(theirs, pinned) : theirs.startsWith("==");
    if (present && excludesUs && admits(theirs, present.version)) {
      return `${describePackage(other)} needs ${name}${theirs}, and no one ${name} serves both. Give each its own virtual environment.\nOr, at its cost: ${install}`;
    }
  }
  return install;
}

/** A check that applies only where its framework is installed. Its id is the framework's, and then `name`. */
export function frameworkCheck<D extends VendorDevice>(
  framework: Framework,
  name: string,
  run: (python: Python, main: PythonPackage, exam: Exam<D>) => ReturnType<Check["run"]> | Finding,
  after: string[] = [],
): Check<D> {
  return {
    id: `${framework.id}.${name}`,
    frameworks: [framework.id],
    after,
    run(exam) {
      const main = installed(exam.python, framework.packages[0]);
      return exam.python && main && run(exam.python, main, exam);
    },
  };
}
