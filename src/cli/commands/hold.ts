import { formatDuration, parseDuration } from "../../common/duration.js";
import { usageError } from "../../common/errors.js";
import { isTerminal } from "../../host/terminal.js";
import { startHold } from "../../job/detached.js";
import { defineCommand, JSON_FLAG } from "../command.js";
import { LEASE_FLAGS, leaseOptions } from "../lease-flags.js";
import { printJson, STDOUT, say } from "../output.js";
import { printExports } from "../shell-exports.js";

export const command = defineCommand({
  usage: "[--for TIME] [OPTIONS]",
  details:
    "Other users cannot lease held devices. Your own `chipmux run` gets them first, from any shell:\n" +
    "  chipmux hold --chips 4 --for 2h\n" +
    "  chipmux run --chips 4 -- python train.py\n" +
    "A hold is not a time limit: when it ends, your jobs go on. To stop a job after a time, use `run --timeout`.\n" +
    "If its output is not a terminal, it prints `export` lines for a program that is not started with `run`.",
  flags: {
    for: { value: "TIME", help: "how long the devices stay reserved (default 1h)" },
    ...LEASE_FLAGS,
    ...JSON_FLAG,
  },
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
    else if (!isTerminal(STDOUT)) printExports(env, unset);
    say(
      `holding ${devices.join(",")} for ${formatDuration(untilMs - sinceMs)}; \`chipmux release ${id}\` ends that sooner`,
    );
    return 0;
  },
});
