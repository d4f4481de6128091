import { usageError } from "../common/errors.js";
import { listChoices, splitList } from "../common/text.js";
import { subjectChecks } from "./checks/subject.js";
import type { BoundCheck } from "./run-checks.js";
import type { Survey } from "./survey.js";
import type { DiagnoseOptions } from "./types.js";

/** Applies `only` and `skip`. */
export function chooseChecks(
  survey: Survey,
  checks: readonly BoundCheck[],
  { only, skip }: DiagnoseOptions,
): BoundCheck[] {
  const known = [...checks.map(({ id }) => id), ...idsOfEveryKind(survey)];
  const isNamed = only ? idMatcher(only, known) : () => true;
  const isSkipped = skip ? idMatcher(skip, known) : () => false;
  // With no interpreter, a framework's checks find nothing to look at. That must not pass for health.
  const showsPython =
    survey.interpreter.finding.status === "fail" &&
    checks.some(({ id }) => isNamed(id) && isAboutFramework(survey, id));
  return checks.filter(({ id }) => (isNamed(id) || (showsPython && id === "env.python")) && !isSkipped(id));
}

function isAboutFramework({ subjects }: Survey, checkId: string): boolean {
  return subjects.some(({ checkup }) => checkup.frameworks.some(({ id }) => checkId.startsWith(`${id}.`)));
}

/** With the probes too, so that one list of ids serves every host of a cluster. None of these is run. */
function idsOfEveryKind(survey: Survey): string[] {
  return survey.subjects.flatMap((subject) => subjectChecks(survey, subject, 1)).map(({ id }) => id);
}

/**
 * Reads `jax`, `JAX.*` and `jax.libtpu` alike, as an id or its beginning.
 * @param known Every id, whether or not it applies on this host.
 */
function idMatcher(typed: readonly string[], known: readonly string[]): (id: string) => boolean {
  const prefixes = typed.flatMap(splitList).map((text) => text.toLowerCase().replace(/\.?\*?$/, ""));
  const begins = (id: string, prefix: string) => `${id}.`.startsWith(`${prefix}.`);
  const unknown = prefixes.length === 0 ? "" : prefixes.find((prefix) => !known.some((id) => begins(id, prefix)));
  if (unknown !== undefined) {
    const siblings = known.filter((id) => begins(id, unknown.split(".")[0] ?? ""));
    const choices = siblings.length > 0 ? siblings : known.map((id) => id.split(".")[0] ?? "");
    throw usageError(`there is no check "${unknown}"`, `Use ${listChoices([...new Set(choices)].sort())}.`);
  }
  return (id) => prefixes.some((prefix) => begins(id, prefix));
}
