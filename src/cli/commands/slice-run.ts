import { settlesWithin } from "../../common/async.js";
import { usageError } from "../../common/errors.js";
import { formatBytes, plural } from "../../common/text.js";
import { requireExecutable } from "../../host/executables.js";
import { exitAtOnce } from "../../host/native.js";
import { signalExitCode } from "../../host/signals.js";
import { onEndingSignal } from "../../job/abort-on-signals.js";
import type { SliceRunOptions } from "../../slice/options.js";
import { Draft } from "../../slice/plan.js";
import type { Task } from "../../slice/protocol.js";
import { SliceRun } from "../../slice/run.js";
import { commandTask } from "../../slice/tasks.js";
import { defineCommand, type Values } from "../command.js";
import { followInterrupt } from "../exit.js";
import { optionalCount, refuseBoth } from "../flag-values.js";
import { JOB_FLAGS } from "../lease-flags.js";
import { looksMistaken } from "../mistaken-program.js";
import { print, printJson, say } from "../output.js";
import { ADDRESS_FLAG, parseRanks, parseVariables, RANKS_FLAG } from "../slice/flags.js";
import { Outlet } from "../slice/outlet.js";
import { RunView } from "../slice/run-view.js";

const STALLED_MS = 2000;

const FLAGS = {
  type: { value: "TYPE", short: "t", help: "such as v6e-32; needed unless the cluster has one type" },
  name: { value: "NAME", help: "a name to use in place of the run's id" },
  slices: { value: "N", help: "how many slices, as one multislice job (default 1)" },
  replicas: { help: "run a separate copy on each slice instead; a failure still ends them all" },
  "per-chip": { help: "one process for each chip, instead of one for each host" },
  env: { value: "NAME[=VALUE]", short: "e", isRepeated: true, help: "set a variable, or pass on this shell's" },
  setup: {
    value: "CMD",
    isRepeated: true,
    help: "run this on each host first; skipped if it and the files that it names are unchanged",
  },
  "no-upload": { help: "do not upload the working directory, and work in each host's home folder" },
  wait: {
    value: "TIME",
    help: "how long to wait for slices (default: no limit behind other runs, 10m for a replacement)",
  },
  "no-wait": { help: "give up at once if the slices are not free" },
  retries: { value: "N", help: "after a rank fails, start again up to N times (default 0)" },
  backoff: { value: "TIME", help: "the pause before such a retry, doubled each time (default 5s)" },
  "host-retries": { value: "N", help: "after a host is lost or preempted, start again up to N times (default 10)" },
  "host-backoff": { value: "TIME", help: "the pause before such a restart, doubled each time (default 1s)" },
  "host-timeout": { value: "TIME", help: "how long a host may stay silent before it counts as lost (default 12s)" },
  "preempt-signal": { value: "SIGNAL", help: "what every rank gets on a preemption notice (default TERM)" },
  grace: { value: "TIME", help: "how long processes get between TERM and KILL (default 3s)" },
  "no-linger": JOB_FLAGS["no-linger"],
  ...RANKS_FLAG,
  detach: { short: "d", help: "return once it is submitted, and print its id; see `slice logs` and `slice stop`" },
  "dry-run": { help: "say what would be run and uploaded, without a cluster" },
  ...ADDRESS_FLAG,
  json: { help: "print errors, a detached run's id and a dry run's plan as JSON" },
} as const;

export const command = defineCommand({
  usage: "[OPTIONS] -- COMMAND...",
  details:
    "If one rank fails, the whole run ends with that rank's exit code. The code is 69 if hosts were lost too often,\n" +
    "and 75 if no slice came free in time.",
  flags: FLAGS,
  takesCommand: true,
  async run(values, _operands, argv) {
    const [program] = argv;
    if (program === undefined)
      throw usageError("there is no command to run", "For example: chipmux slice run --type v6e-32 -- python train.py");
    // Any other program need only be on the hosts.
    if (looksMistaken(program)) requireExecutable(program, process.env);
    const outlet = new Outlet();
    const view = new RunView(parseRanks(values.ranks), outlet.write);
    const [draft, task] = [new Draft(runOptions(values)), commandTask(argv)];
    if (values["dry-run"]) return showPlan(draft, task, values.json);

    const run = await SliceRun.from(draft, task);
    const interrupts = stopOnSignals(run, view, outlet);
    for await (const record of run.start()) {
      view.show(record);
      await outlet.drained;
      if (record.type === "accepted" && values.detach && !interrupts.first) return detach(run, values.json);
      if (record.type !== "ended") continue;
      if (!interrupts.first) return view.conclude(record.error, values.json);
      return followInterrupt(signalExitCode(interrupts.first), interrupts.first);
    }
    return 1;
  },
});

function runOptions(values: Values<typeof FLAGS>): SliceRunOptions {
  const { type, replicas, wait, backoff, grace, address } = values;
  const setup = values.setup?.filter((step) => step.trim());
  refuseBoth(values, "wait", "no-wait");
  return {
    type,
    replicas,
    backoff,
    grace,
    address,
    name: values.name?.trim(),
    // Each in a subshell, and with a line break in case it ends in a comment.
    setup: setup?.map((step) => `( ${step}\n)`).join(" && "),
    slices: optionalCount(values.slices, "--slices"),
    perChip: values["per-chip"],
    linger: !values["no-linger"],
    env: parseVariables(values.env),
    upload: values["no-upload"] ? false : undefined,
    wait: values["no-wait"] ? 0 : wait,
    retries: optionalCount(values.retries, "--retries", 0),
    hostRetries: optionalCount(values["host-retries"], "--host-retries", 0),
    hostBackoff: values["host-backoff"],
    hostTimeout: values["host-timeout"],
    preemptSignal: values["preempt-signal"],
    onNote: say,
  };
}

/** On a second signal, or if nobody reads its output, it leaves, and the run's watchdog sees the stop through. */
function stopOnSignals(run: SliceRun, view: RunView, outlet: Outlet): { first?: NodeJS.Signals } {
  const interrupts: { first?: NodeJS.Signals } = {};
  onEndingSignal((signal) => {
    if (interrupts.first) exitAtOnce(signalExitCode(signal));
    interrupts.first = signal;
    view.say("stopping every rank");
    const leaveIfStalled = async () => {
      const settled = outlet.drained.catch(() => {});
      if (!(await settlesWithin(settled, STALLED_MS))) exitAtOnce(signalExitCode(signal));
    };
    setInterval(leaveIfStalled, STALLED_MS / 2).unref();
    // The reader of the log meets the same trouble, and reports it.
    run.stop().catch(() => {});
  });
  return interrupts;
}

function detach(run: SliceRun, json: boolean | undefined): number {
  const { id } = run;
  run.goOnInBackground();
  if (json) printJson({ schema: 1, id });
  else print(id);
  say(`submitted; see \`chipmux slice logs -f ${id}\` and \`chipmux slice stop ${id}\``);
  return 0;
}

async function showPlan(draft: Draft, task: Task, json: boolean | undefined): Promise<number> {
  if (!draft.shape) throw usageError("--dry-run needs --type", "It asks no cluster what it has.");
  const { shape } = draft;
  if (json) {
    printJson({ schema: 1, plan: await draft.complete(shape, task) });
    return 0;
  }
  const { slices, perChip, folder } = draft.settled;
  const ranks = (slices * shape.chips) / (perChip ? 1 : shape.chipsPerHost);
  print(`It would run ${plural(ranks, "rank")} on ${plural(slices, `${shape.type} slice`)}.`);
  if (folder) print(`It would upload ${plural(folder.files, "file")}, ${formatBytes(folder.bytes)} in all.`);
  for (const { name } of draft.folder?.files ?? []) print(`  ${name}`);
  return 0;
}
