import { usageError } from "./errors.js";
import { listChoices } from "./text.js";

/** A misspelt option would otherwise be passed over, and the caller would get something that was not asked for. */
export function checkOptionNames(options: object, known: readonly string[]): void {
  const names = typeof options === "object" && options !== null ? Object.keys(options) : undefined;
  const unknown = names?.find((name) => !known.includes(name));
  if (names && unknown === undefined) return;
  throw usageError(
    names ? `there is no option "${unknown}"` : "the options must be an object",
    `Use ${listChoices(known)}.`,
  );
}
