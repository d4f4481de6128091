import { ChipmuxError } from "../../common/errors.js";

export function badModel(message: string, cause: unknown): ChipmuxError {
  const fix = "Download or export it again. A model with external weights must be loaded by path, beside them.";
  return new ChipmuxError("BAD_MODEL", message, fix, { cause });
}
