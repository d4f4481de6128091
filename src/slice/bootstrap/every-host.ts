import { range } from "../../common/collections.js";
import { ChipmuxError, toChipmuxError } from "../../common/errors.js";
import { plural } from "../../common/text.js";

/** gcloud takes about 100 MB for each. */
const MOST_AT_ONCE = 16;

/** Lets every call finish, so that none is still at work when a failure is reported. */
export async function onEvery<Host, T>(hosts: readonly Host[], act: (host: Host) => Promise<T>): Promise<T[]> {
  const results: T[] = [];
  const errors: ChipmuxError[] = [];
  const queue = hosts.entries();
  const work = async () => {
    for (const [index, host] of queue) {
      try {
        results[index] = await act(host);
      } catch (error) {
        errors.push(toChipmuxError(error));
      }
    }
  };
  await Promise.all(range(MOST_AT_ONCE).map(work));
  const [first] = errors;
  if (!first) return results;
  const others = errors.length > 1 ? ` (and ${plural(errors.length - 1, "other host")} failed)` : "";
  throw new ChipmuxError(first.code, first.message + others, first.fix, { cause: first });
}
