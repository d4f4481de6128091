import { lstatSync, readdirSync, rmSync, utimesSync } from "node:fs";
import { DAY_MS } from "../common/duration.js";
import { orUndefined } from "../common/errors.js";
import { queryRangeLock } from "../host/range-lock.js";
import { withRegularFile } from "../host/regular-file.js";
import type { Segment } from "./segments.js";

export const HISTORY_DAYS = 400;
const HISTORY_BYTES = 2 ** 30;

/** Removes the segments that are past the bound, except any in which a job or a lease is still alive. */
export function pruneHistory(folder: string, segments: readonly Segment[]): void {
  let bytes = 0;
  for (const { index, details } of segments.toReversed()) {
    // Another process may be doing the same.
    orUndefined(() => {
      const { size, mtimeMs } = lstatSync(index);
      bytes += size + (lstatSync(details, { throwIfNoEntry: false })?.size ?? 0);
      const isPastBound = bytes > HISTORY_BYTES || Date.now() - mtimeMs > HISTORY_DAYS * DAY_MS;
      if (isPastBound && !isInUse(index)) for (const path of [details, index]) rmSync(path, { force: true });
    });
  }
  markAsRead(folder);
}

function isInUse(index: string): boolean {
  return withRegularFile(index, queryRangeLock) !== undefined;
}

/** Many systems remove from /var/tmp whatever nobody has touched for 30 days. */
function markAsRead(folder: string): void {
  for (const name of readdirSync(folder, { recursive: true, encoding: "utf8" }))
    orUndefined(() => utimesSync(`${folder}/${name}`, new Date(), lstatSync(`${folder}/${name}`).mtime));
}
