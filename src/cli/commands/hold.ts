import { formatDuration, parseDuration } from "../../common/duration.js";
import { usageError } from "../../common/errors.js";
import { isTerminal } from "../../host/terminal.js";
import { startHold } from "../../job/detached.js";
import { defineCommand, JSON_FLAG } from "../command.js";
import { LEASE_FLAGS, leaseOptions } from "../lease-flags.js";
import { printJson, say } from "../output.js";
import { printExports } from "../shell-exports.js";

export const command = defineCommand({
  usage: "[--for TIME] [OPTIONS]",
  details:
    "Your own `chipmux run` uses the held devices first, from any shell:\n" +
    "  chipmux hold --chips 4 --for 2h && chipmux run --chips 4 -- jupyter lab\n" +
    "Into a pipe or a file, it prints the variables that a program needs in order to use them without `run`.",
  flags: { for: { value: "TIME", help: "how long to keep them (default 1h)" }, ...LEASE_FLAGS, ...JSON_FLAG },
  async run(values) {
    if (values.for !== undefined && parseDuration(values.for, "--for") === 0)
      throw usageError("a hold needs an end time in the future", "Try --for 2h.");
    const {
      id,
      devices,
      env,
      unset: contradicting,
      sinceMs,
      untilMs = 0,
    } = await startHold(values.for, leaseOptions(values));
    const unset = contradicting.filter((name) => name in process.env);
    if (values.json) printJson({ schema: 1, id, devices, until: new Date(untilMs).toISOString(), env, unset });
    // They can fill several screens, and are of use only to a shell.
    else if (!isTerminal(1)) printExports(env, unset);
    say(
      `holding ${devices.join(",")} for ${formatDuration(untilMs - sinceMs)}; \`chipmux release ${id}\` ends that sooner`,
    );
    return 0;
  },
});
