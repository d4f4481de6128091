import { statSync } from "node:fs";
import { orUndefined } from "../common/errors.js";

/** Through any kind of link. False if either does not exist. */
export function isSameFile(a: string, b: string): boolean {
  const [first, second] = [a, b].map((path) => orUndefined(() => statSync(path, { bigint: true })));
  return first !== undefined && first.dev === second?.dev && first.ino === second.ino;
}
