import { formatDuration } from "../../common/duration.js";
import { requireExecutable } from "../../host/executables.js";
import { Machine } from "../../host/machine.js";
import { signalExitCode } from "../../host/signals.js";
import { isTerminal } from "../../host/terminal.js";
import { idsOf } from "../../inventory/discovery.js";
import { inheritedFds } from "../../job/inherited-fds.js";
import { checkCommand, type JobOptions } from "../../job/options.js";
import { runJob } from "../../job/run-job.js";
import { describePostponement } from "../../job/submission.js";
import { Supervisor } from "../../job/supervisor.js";
import { AbortedError } from "../../lease/aborted.js";
import type { Grant } from "../../lease/grant.js";
import type { WaitStatus } from "../../lease/options.js";
import { defineCommand } from "../command.js";
import { pointToDoctor } from "../doctor-hint.js";
import { followInterrupt } from "../exit.js";
import { JOB_FLAGS, JOIN_SLICE_FLAG, jobOptions, LEASE_FLAGS, sayWaiting } from "../lease-flags.js";
import { looksMistaken } from "../mistaken-program.js";
import { STDERR, say, warn } from "../output.js";

/** A shell mentions every other signal that kills a command, and here it never gets to see them. */
const QUIET_SIGNALS = ["SIGINT", "SIGPIPE"];

export const command = defineCommand({
  usage: "[OPTIONS] -- COMMAND...",
  details: "Times are written 90s, 30m, 2h or 1h30m. The exit code is the command's own.",
  flags: {
    ...LEASE_FLAGS,
    ...JOB_FLAGS,
    ...JOIN_SLICE_FLAG,
    detach: { short: "d", help: "return at once and print the job's id; see `logs`, `wait` and `cancel`" },
    quiet: { short: "q", help: "print only warnings and errors" },
    json: { help: "print errors, and a detached job's id, as JSON" },
  },
  takesCommand: true,
  async run(values, _operands, argv) {
    const fds = new Map(inheritedFds().map((fd) => [fd, fd]));
    const options = { ...jobOptions(values), joinSlice: values["join-slice"] };
    checkCommand(argv);
    const program = argv[0] as string;
    // An earlier job may yet build the program.
    if (!options.after || looksMistaken(program)) requireExecutable(program, process.env);
    if (values.detach) return (await import("../detach.js")).detach({ command: argv }, options, values);
    return runHere(argv, options, fds, values.quiet);
  },
});

async function runHere(argv: string[], options: JobOptions, fds: Map<number, number>, quiet = false): Promise<number> {
  // A copy, because going through `process.env` itself is slow, and a grant does that several times.
  const machine = new Machine({ ...process.env }, warn);
  const supervisor = await Supervisor.create(machine, options, { sharesGroup: true });
  const { relay } = supervisor;
  let waited = false;
  const onWait = (status: WaitStatus) => {
    waited = true;
    if (!quiet) sayWaiting(status);
  };
  const onPostponed = (id: string, awaited: string[]) => {
    waited = true;
    if (!quiet) say(describePostponement(id, awaited));
  };
  const onStart = ({ id, devices, lease }: Grant) => {
    if (quiet || !(waited || isTerminal(STDERR))) return;
    const where = machine.simulated ? " on a simulated host" : "";
    const { timeoutMs } = supervisor.limits;
    const limit = timeoutMs && !options.timeout ? `, for the policy's ${formatDuration(timeoutMs)}` : "";
    say(`leased ${idsOf(devices).join(",")}${where}, as ${lease.file.record.job ?? id}${limit}`, "dim");
  };
  try {
    const outcome = await runJob(supervisor, argv, { fds, onPostponed, onWait, onStart });
    const { exitCode, signal, timedOut, unused, cancelledBy, needsDiagnosis } = outcome;
    if (cancelledBy) say(`the job was cancelled by ${cancelledBy}`);
    else if (signal && !timedOut && !unused && !QUIET_SIGNALS.includes(signal))
      say(`the command was killed by ${signal}`);
    if (needsDiagnosis && !quiet) pointToDoctor();
    return followInterrupt(exitCode, signal, relay.received?.signal);
  } catch (error) {
    if (!(error instanceof AbortedError && relay.received)) throw error;
    say(error.cancelledBy ? error.message : `left the queue on ${relay.received.signal}`);
    return followInterrupt(signalExitCode(relay.received.signal), relay.received.signal);
  }
}
