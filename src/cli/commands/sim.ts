import { usageError } from "../../common/errors.js";
import { requireExecutable } from "../../host/executables.js";
import type { Environment } from "../../host/host.js";
import { DEFAULT_GRACE_MS } from "../../host/signals.js";
import { isTerminal } from "../../host/terminal.js";
import { ForegroundCommand } from "../../job/foreground.js";
import { requireBubblewrap, withSignalsRestored } from "../../job/isolate.js";
import { SignalRelay } from "../../job/signal-relay.js";
import { mountArguments, mountedEnvironment } from "../../sim/mount.js";
import { listProfiles } from "../../sim/profiles.js";
import { hasGpus } from "../../sim/real-gpus.js";
import { createSimulation, type Simulation, simulatedEnvironment } from "../../sim/simulation.js";
import { defineCommand } from "../command.js";
import { followInterrupt } from "../exit.js";
import { parseCount } from "../flag-values.js";
import { print, printJson, say, warn } from "../output.js";
import { printExports } from "../shell-exports.js";
import { printPairs } from "../table.js";

const REAL_GPUS_IN_REACH =
  "CHIPMUX_ROOT alone does not hide this machine's real GPUs from CUDA. To run CUDA programs safely, add: -- bash";

export const command = defineCommand({
  usage: "[PROFILE|CAPTURE] [OPTIONS] [-- COMMAND...]",
  details:
    "It builds the host's /sys and /dev in a temporary folder and runs COMMAND with CHIPMUX_ROOT set. Locks and\n" +
    "processes are real. With no command it starts your shell; with no profile it lists the profiles.",
  flags: {
    dir: { value: "FOLDER", help: "build it here and keep it; with no command, print the variable to export" },
    worker: { value: "N", help: "which host of a TPU slice to be" },
    mount: { help: "also put it at the real paths, with no network, for libtpu and other tools (needs bubblewrap)" },
    json: { help: "print the profiles, or with --dir the folder, as JSON" },
  },
  mostOperands: 1,
  takesCommand: true,
  async run({ dir, worker, mount, json }, [source], given) {
    if (source === undefined) {
      if (given.length > 0) throw usageError("sim needs a profile", "For example: chipmux sim v6e-8 -- bash");
      return showProfiles(json);
    }
    const workerId = worker === undefined ? undefined : parseCount(worker, "--worker", 0);
    const relay = new SignalRelay(true);
    const simulation = createSimulation(source, { folder: dir, workerId });
    if (dir !== undefined && given.length === 0 && !mount) {
      if (hasGpus(simulation.root) && hasGpus()) warn(REAL_GPUS_IN_REACH);
      if (json) printJson({ schema: 1, root: simulation.root });
      else printExports({ CHIPMUX_ROOT: simulation.root }, []);
      return 0;
    }
    let exitCode: number;
    try {
      const fallback =
        isTerminal(0) && !json ? [process.env.SHELL || "/bin/sh"] : ["chipmux", "ls", ...(json ? ["--json"] : [])];
      exitCode = await runInside(simulation, given.length > 0 ? given : fallback, relay, mount);
    } finally {
      if (dir === undefined) simulation.remove();
    }
    return followInterrupt(exitCode, relay.received?.signal);
  },
});

function showProfiles(json: boolean | undefined): number {
  const profiles = listProfiles();
  if (json) printJson({ schema: 1, profiles });
  else {
    printPairs(profiles.map(({ name, summary }) => [name, summary]));
    print("Any other TPU type works too, and so does a capture's path. Try: chipmux sim v6e-8 -- bash");
  }
  return 0;
}

async function runInside(
  simulation: Simulation,
  command: string[],
  relay: SignalRelay,
  mount?: boolean,
): Promise<number> {
  let env: Environment = simulatedEnvironment(simulation, process.env);
  let file = requireExecutable(command[0] as string, env);
  let argv = command;
  if (mount) {
    env = mountedEnvironment(simulation, env);
    file = requireBubblewrap(env, "--mount");
    argv = [file, ...mountArguments(simulation, command, env), "--", ...withSignalsRestored(command, relay.signals)];
  }
  say(`simulating ${simulation.summary}`, "dim");
  const spawn = { file, argv, env, blockedSignals: mount ? relay.signals : undefined };
  return (await new ForegroundCommand(spawn, { graceMs: DEFAULT_GRACE_MS }, relay, warn).ended).exitCode;
}
