import { groupBy } from "../common/collections.js";
import { formatDuration } from "../common/duration.js";
import { ChipmuxError } from "../common/errors.js";
import { plural, truncate } from "../common/text.js";
import { userName } from "../host/users.js";
import { type Blocked, isAdoptable, type Obstacle } from "./bid.js";
import type { Request } from "./request.js";

const MOST_NAMED = 4;

/** Such as `tpu:0,tpu:1 leased by ada; tpu:2 open without a lease in pid 4242 (bob: python)`. */
export function explainObstacles({ obstacles, fullShare }: Blocked): string {
  if (fullShare) return `the policy allows you ${plural(fullShare.mostDevices, "device")} at once`;
  const groups = [...groupBy(obstacles, ([, obstacle]) => describeObstacle(obstacle))];
  const phrases = groups.slice(0, MOST_NAMED).map(([phrase, entries]) => {
    if (entries[0]?.[1].type === "promised") return phrase;
    const ids = entries.map(([id]) => id).sort((a, b) => a.length - b.length || (a < b ? -1 : 1));
    return `${ids.length > MOST_NAMED ? plural(ids.length, "device") : ids.join(",")} ${phrase}`;
  });
  return [...phrases, ...(groups.length > MOST_NAMED ? ["and more"] : [])].join("; ");
}

function describeObstacle(obstacle: Obstacle): string {
  switch (obstacle.type) {
    case "promised":
      return `${plural(obstacle.ticket.count, "device")} wanted first by ${userName(obstacle.ticket.uid)}`;
    case "leased": {
      const { lease } = obstacle;
      return lease ? `${lease.type === "hold" ? "held" : "leased"} by ${userName(lease.uid)}` : "leased";
    }
    case "unchecked":
      return "not known to be free, since the driver would not list its users";
    case "unusable":
      return `unusable: ${obstacle.reason}`;
    case "open": {
      const { pid, process, presumed } = obstacle.holders[0] ?? {};
      const who = process
        ? `pid ${pid} (${userName(process.uid)}: ${truncate(process.command, 60)})`
        : "an unseen process";
      const adoptable = isAdoptable(obstacle.holders);
      return `${presumed ? "presumed open" : "open"} ${obstacle.insideLease ? "already" : "without a lease"} in ${who}${adoptable ? ", which --adopt accepts" : ""}`;
    }
  }
}

export function busyError({ count, vendor, waitMs }: Request, blocked: Blocked): ChipmuxError {
  const when = waitMs === 0 ? "now" : `within ${formatDuration(waitMs)}`;
  const message = `could not lease ${plural(count, `${vendor.kind} device`)} ${when}: ${explainObstacles(blocked)}`;
  return new ChipmuxError("DEVICES_BUSY", message, "See `chipmux queue` and `chipmux who`, or wait longer.");
}
