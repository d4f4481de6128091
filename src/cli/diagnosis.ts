import { plural } from "../common/text.js";
import type { CheckResult, Diagnosis } from "../doctor/types.js";
import { print, type Style } from "./output.js";
import { printSimulated } from "./render.js";

const LOOKS: Record<CheckResult["status"], { label: string; style?: Style }> = {
  fail: { label: "FAIL", style: "red" },
  warn: { label: "warn", style: "yellow" },
  skip: { label: "note" },
  pass: { label: "pass", style: "green" },
};
const INDENT = "      ";
/** These say what was examined. */
const HEADINGS = ["host.devices", "env.python"];

export function printCheck({ id, status, summary, evidence, fix, cause }: CheckResult): void {
  const { label, style } = LOOKS[status];
  print(`${status === "skip" && cause ? "skip" : label}  ${id}: ${summary}`, style);
  if (evidence) print(`${INDENT}log: ${evidence}`, "dim");
  for (const [index, line] of (fix?.split("\n") ?? []).entries())
    print(`${INDENT}${index === 0 && status !== "pass" ? "fix: " : "     "}${line}`);
}

export function printDiagnosis(diagnosis: Diagnosis, showsEverything: boolean): void {
  const { checks, verdicts } = diagnosis;
  printSimulated(diagnosis);
  const headings = checks.filter(({ id, status }) => HEADINGS.includes(id) && status === "pass");
  if (headings.length > 0) print(headings.map(({ summary }) => summary).join("; "), "bold");

  const rest = checks.filter((check) => !headings.includes(check));
  // A log's message carries the finding that confirms it.
  const isRepeated = ({ id }: CheckResult) => rest.some(({ cause, evidence }) => evidence && cause === id);
  const having = (status: CheckResult["status"]) =>
    rest.filter((check) => check.status === status && !isRepeated(check));
  const [failures, warnings] = [having("fail"), having("warn")];
  const notes = having("skip").filter(({ cause }) => !cause);
  const probes = having("pass").filter(({ id }) => id.endsWith(".probe"));
  const shown = showsEverything ? rest : [...failures, ...warnings, ...notes, ...probes];
  if (shown.length > 0 && headings.length > 0) print();
  for (const check of shown) printCheck(check);
  if (shown.length > 0) print();

  for (const { summary, outcome, cause } of verdicts)
    print(cause ? `${summary}: see ${cause}.` : `${summary}.`, outcome === "runs" ? "green" : "red");
  const passed = checks.filter(({ status }) => status === "pass").length;
  const skipped = having("skip").length - notes.length;
  const counts = [
    failures.length > 0 && plural(failures.length, "failure"),
    warnings.length > 0 && plural(warnings.length, "warning"),
    skipped > 0 && `${skipped} skipped as ${skipped === 1 ? "a consequence" : "consequences"}`,
  ].filter(Boolean);
  if (checks.length === 0) print("None of those checks applies here.");
  else
    print(
      counts.length > 0 ? `${counts.join(", ")}; ${passed} passed.` : `All clear: ${plural(passed, "check")} passed.`,
    );
}
