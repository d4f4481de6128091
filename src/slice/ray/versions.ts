import { ChipmuxError } from "../../common/errors.js";

/** What `slice up` installs. */
export const PINNED_RAY = "2.61.0";

/** 2.52 brought token authentication and label selectors, but with a token it cannot serve a job's log. */
const OLDEST_RAY = "2.53";

/** @param where What has this version, such as `the cluster at URL`. */
export function requireSupportedRay(version: string, where: string): void {
  if (version.localeCompare(OLDEST_RAY, "en", { numeric: true }) >= 0) return;
  const message = `${where} has Ray ${version}, and chipmux needs ${OLDEST_RAY} or later`;
  throw new ChipmuxError("VERSION_MISMATCH", message, `Install ray[default]==${PINNED_RAY} there.`);
}
