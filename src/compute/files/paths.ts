import { fileURLToPath } from "node:url";
import { ChipmuxError, errnoOf, messageOf, orUndefined } from "../../common/errors.js";

/** Undefined unless it is a string or a file URL. */
export function pathFrom(given: unknown): string | undefined {
  if (given instanceof URL) return orUndefined(() => fileURLToPath(given));
  return typeof given === "string" ? given : undefined;
}

export function unreadable(what: string, error: unknown): ChipmuxError {
  if (error instanceof ChipmuxError) return error;
  const reason = errnoOf(error) === "ENOENT" ? "there is no such file" : messageOf(error);
  return new ChipmuxError("BAD_FILE", `cannot read ${what}: ${reason}`, "Check the path.", { cause: error });
}
