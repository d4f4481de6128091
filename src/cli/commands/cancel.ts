import { parseDuration } from "../../common/duration.js";
import { usageError } from "../../common/errors.js";
import { splitList } from "../../common/text.js";
import { Machine } from "../../host/machine.js";
import { endClaim, findOwnClaim } from "../../lease/cancel.js";
import { defineCommand, JSON_FLAG } from "../command.js";
import { print, printJson, warn } from "../output.js";

export const command = defineCommand({
  usage: "ID... [OPTIONS]",
  details: "Only its owner or root can. It returns once the job's last process has gone.",
  flags: {
    grace: { value: "TIME", help: "how long it gets between TERM and KILL (default: its own --grace)" },
    ...JSON_FLAG,
  },
  mostOperands: Number.POSITIVE_INFINITY,
  async run({ grace, json }, operands) {
    const ids = operands.flatMap(splitList);
    if (ids.length === 0) throw usageError("cancel needs a job's id", "`chipmux queue` shows the ids.");
    const graceMs = grace === undefined ? undefined : parseDuration(grace, "--grace");
    const machine = new Machine(process.env, warn);
    const claims = ids.map((id) => findOwnClaim(machine, id));
    await Promise.all(claims.map((claim) => endClaim(machine, claim, graceMs)));
    if (json) printJson({ schema: 1, cancelled: claims.map(({ id }) => id) });
    else for (const { id, command } of claims) print(`Cancelled ${id}: ${command}`);
    return 0;
  },
});
