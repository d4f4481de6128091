import { formatDuration, parseDuration } from "../../common/duration.js";
import { ChipmuxError, usageError } from "../../common/errors.js";
import { formatMoment } from "../../common/moment.js";
import { isActive } from "../../history/types.js";
import { Machine } from "../../host/machine.js";
import type { Claim } from "../../inventory/claims.js";
import { findTargets, requireOwner, type Target } from "../../job/find.js";
import { extendLease } from "../../lease/extend.js";
import { defineCommand, JSON_FLAG } from "../command.js";
import { print, printJson, warn } from "../output.js";

export const command = defineCommand({
  usage: "ID --for TIME",
  details:
    "TIME is added to the time that is left. You can extend your own, up to the policy's longest time. Root can extend any.",
  flags: { for: { value: "TIME", help: "how much longer" }, ...JSON_FLAG },
  mostOperands: 1,
  offers: "timed leases",
  async run(values, typed) {
    const machine = new Machine(process.env, warn);
    const moreMs = parseDuration(values.for ?? "0", "--for");
    const [target, ...others] = findTargets(machine, typed);
    if (!target || others.length > 0 || moreMs === 0)
      throw usageError("extend needs one id and a time", "For example: chipmux extend dbstamj --for 2h");
    requireOwner(target, "extend it");
    const endMs = extendLease(machine, leaseOf(target), moreMs);
    const until = new Date(endMs).toISOString();
    if (values.json) printJson({ schema: 1, id: target.id, until });
    else print(`${target.id} now ends at ${formatMoment(until)}, in ${formatDuration(endMs - Date.now())}.`);
    return 0;
  },
});

function leaseOf({ id, job, claim }: Target): Claim {
  if (claim?.stage === "lease") return claim;
  if (job?.isSweep)
    throw usageError(`${id} is a sweep`, `Extend one of its running lines: see \`chipmux jobs ${id}\`.`);
  if (claim || (job && isActive(job.info.state)))
    throw usageError(`${id} has no devices here yet, so its time has not begun`, "Extend it once it is running.");
  throw new ChipmuxError("LEASE_ENDED", `${id} has ended`, `To start it again: chipmux rerun ${id}`);
}
