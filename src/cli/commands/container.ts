import { runContainer } from "../../export/container/run.js";
import { isTerminal } from "../../host/terminal.js";
import { TIMED_OUT } from "../../job/outcome.js";
import { defineCommand } from "../command.js";
import { JOB_FLAGS, JOIN_SLICE_FLAG, jobOptions, LEASE_FLAGS } from "../lease-flags.js";
import { STDERR, say } from "../output.js";

export const command = defineCommand({
  usage: "[OPTIONS] -- docker|podman run [ITS OPTIONS] IMAGE [COMMAND...]",
  details:
    "The container gets the leased devices and no others. The lease lasts as long as the container, even with the\n" +
    "engine's -d, and `chipmux cancel` stops both. The exit code is the engine's own.",
  flags: {
    ...LEASE_FLAGS,
    after: JOB_FLAGS.after,
    timeout: JOB_FLAGS.timeout,
    grace: JOB_FLAGS.grace,
    ...JOIN_SLICE_FLAG,
    json: { help: "print errors as JSON" },
  },
  takesCommand: true,
  async run(values, _operands, argv) {
    const options = { ...jobOptions(values), joinSlice: values["join-slice"], onRemark: say };
    const { lease, exitCode, timedOut, detached } = await runContainer(argv, options, ({ id, devices }) => {
      if (isTerminal(STDERR)) say(`leased ${devices.join(",")}, as ${id}`, "dim");
    });
    if (detached)
      say(`the container keeps ${lease.devices.join(",")} until it ends; \`chipmux cancel ${lease.id}\` stops it`);
    return timedOut ? TIMED_OUT : exitCode;
  },
});
