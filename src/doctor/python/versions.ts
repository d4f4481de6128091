import { installed } from "../../vendors/packages.js";
import type { Survey } from "../survey.js";
import type { Diagnosis } from "../types.js";

export function describePython({ interpreter: { python }, subjects }: Survey): Diagnosis["python"] {
  if (!python) return undefined;
  const frameworks = subjects.flatMap(({ checkup }) => checkup.frameworks);
  const names = frameworks.flatMap(({ packages, runtimes = [] }) => [...packages, ...runtimes]);
  const present = names.flatMap((name) => installed(python, name) ?? []);
  const packages = Object.fromEntries(present.map(({ name, version }) => [name, version]));
  return { path: python.path, version: python.version, packages };
}
