import { ChipmuxError } from "../../common/errors.js";
import { truncate } from "../../common/text.js";
import type { RayJob } from "./state.js";

const LONGEST_QUOTE = 200;
const WRONG_PYTHON = /Version mismatch|No module named 'ray'|python3: (command )?not found/;

/**
 * Why a run's Ray job has ended with no `ended` record in its log.
 * @param lastWords The last line of that log which is no record.
 */
export function explainDeath({ status, message }: RayJob, submissionId: string, lastWords: string): ChipmuxError {
  if (status === "STOPPED") return new ChipmuxError("ABORTED", "the run was stopped", "Its hosts stop their ranks.");
  if (message && WRONG_PYTHON.test(message)) {
    const details = message.match(/(?<=^ +)(Ray|Python): .*/gm)?.join(", ") ?? lastWords;
    const fix = "Start Ray with the environment that has it first on PATH.";
    return new ChipmuxError("VERSION_MISMATCH", `the head's python3 does not have the cluster's Ray (${details})`, fix);
  }
  const said = truncate(message?.split(/\n|, last available logs/)[0] ?? status, LONGEST_QUOTE);
  const exception = /Error/.test(lastWords) ? ` (${truncate(lastWords, LONGEST_QUOTE)})` : "";
  const fix = `Its hosts stop their ranks. \`ray job logs ${submissionId}\` may say more.`;
  return new ChipmuxError("CLUSTER_FAILED", `the run's driver has died: ${said}${exception}`, fix);
}
