import { stripVTControlCharacters } from "node:util";
import { withoutUndefined } from "../common/collections.js";
import { truncate } from "../common/text.js";
import type { Symptom } from "../vendors/checkup.js";
import type { Result, Results } from "./run-checks.js";
import type { Subject, Survey } from "./survey.js";

const LONGEST_EVIDENCE = 300;
/** How much of a long line is kept before the message. */
const LEAD_IN = 100;

/** Joins the known messages in a job's output with what the checks have just found. */
export function findSymptoms(output: string, { subjects }: Survey, results: Results): Result[] {
  // A log copied from a web console has no-break spaces.
  const text = stripVTControlCharacters(output).replaceAll("\u00a0", " ");
  const found = subjects.flatMap((subject) =>
    subject.checkup.symptoms.flatMap((symptom) => {
      const match = text.match(symptom.pattern);
      return match ? { symptom, result: explain(subject, symptom, match, results) } : [];
    }),
  );
  const failures = found.filter(({ result }) => result.status === "fail");
  // Vague messages follow from specific ones, and two messages that one check confirms are one failure.
  const specific = failures.filter(({ symptom }) => !symptom.isVague);
  const causes = (specific.length > 0 ? specific : failures.slice(0, 1)).map(({ result }) => result);
  return [
    ...causes.filter(({ cause }, index) => !cause || causes.findIndex((other) => other.cause === cause) === index),
    ...found.map(({ result }) => result).filter(({ status }) => status !== "fail"),
  ];
}

function explain({ exam }: Subject, symptom: Symptom, match: RegExpMatchArray, results: Results): Result {
  const candidates = symptom.checks.flatMap((id) => results.get(id) ?? []);
  const confirming =
    candidates.find(({ status }) => status === "fail") ??
    // Almost anything can lie behind a vague message, so there a mere warning proves nothing.
    candidates.find(({ status, outcome }) => status === "warn" && (!symptom.isVague || outcome));
  const { status, ...fromLog } = symptom.explain(exam, match);
  const { summary, fix } = confirming ?? fromLog;
  return withoutUndefined({ id: symptom.id, status, summary, fix, cause: confirming?.id, evidence: lineOf(match) });
}

function lineOf({ input = "", index = 0 }: RegExpMatchArray): string {
  const before = input.slice(Math.max(0, index - LEAD_IN), index).replace(/^.*[\r\n]/s, "");
  const [rest = ""] = input.slice(index, index + LONGEST_EVIDENCE + 1).split(/[\r\n]/);
  return truncate((before + rest).trim(), LONGEST_EVIDENCE);
}

/** The line on which a Python program has most likely died. */
export function lastError(output: string): string | undefined {
  const lines = stripVTControlCharacters(output.slice(-64 * 1024)).split(/[\r\n]+/);
  const line = lines.findLast((text) => /\b\w*(error|exception)\b|^F\d{4} /i.test(text.slice(0, LONGEST_EVIDENCE)));
  return line && truncate(line.trim(), LONGEST_EVIDENCE);
}

export function explainLog(log: string, survey: Survey, results: Results): Result[] {
  const found = findSymptoms(log, survey, results);
  if (found.some(({ status }) => status === "fail")) return found;
  const summary = log.trim() === "" ? "The log is empty" : "The log has no known message of a device's failure";
  const fix = "If it holds only stdout, capture stderr too: COMMAND > job.log 2>&1";
  return [withoutUndefined({ id: "host.log", status: "warn", summary, fix, evidence: lastError(log) }), ...found];
}
