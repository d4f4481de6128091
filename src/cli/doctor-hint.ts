import { shellQuote } from "../common/text.js";
import { say } from "./output.js";

/** Says where to turn after a job has failed on an accelerator, whose errors are apt to mislead. */
export function pointToDoctor(logPath?: string): void {
  const log = logPath === undefined ? "LOG" : shellQuote(logPath);
  say(`for the cause, try \`chipmux doctor\` and \`chipmux doctor --explain ${log}\``, "dim");
}
