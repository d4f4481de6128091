import { errnoOf, messageOf, rethrowShortage } from "./errors.js";

/**
 * Reads something that the work can do without. If that fails, `complain` is told why, unless the file is merely
 * absent. A shortage of descriptors or memory is thrown.
 */
export function readOrComplain<T>(read: () => T, complain: (problem: string) => void): T | undefined {
  try {
    return read();
  } catch (error) {
    rethrowShortage(error);
    const problem = errnoOf(error) ?? messageOf(error);
    if (problem !== "ENOENT") complain(problem);
    return undefined;
  }
}
