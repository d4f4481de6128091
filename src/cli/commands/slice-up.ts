import { usageError } from "../../common/errors.js";
import { plural } from "../../common/text.js";
import { DEFAULT_GRACE_MS } from "../../host/signals.js";
import { ForegroundCommand } from "../../job/foreground.js";
import { SignalRelay } from "../../job/signal-relay.js";
import { onHead, startSimulatedCluster } from "../../sim/cluster/lifecycle.js";
import { startInTurn } from "../../slice/ray/remembered.js";
import { defineCommand, JSON_FLAG, type Values } from "../command.js";
import { parseCount } from "../flag-values.js";
import { print, printJson, say, warn } from "../output.js";
import { HOST_FLAGS, upOnHosts } from "../slice/real-hosts.js";

const FLAGS = {
  ...HOST_FLAGS,
  sim: { value: "TYPE", help: "simulate slices of this type here, in a network namespace of their own" },
  slices: { value: "N", help: "with --sim, how many slices (default 1)" },
  python: { value: "PATH", help: "a Python that has Ray; the default is to install one" },
  ...JSON_FLAG,
} as const;

const OUTRANKING = ["RAY_ADDRESS", "RAY_API_SERVER_ADDRESS", "RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"];

export const command = defineCommand({
  usage: "[OPTIONS] [-- COMMAND...]",
  details:
    "Later slice commands find the cluster by themselves. Running it again starts only the hosts that are missing.\n" +
    "With --sim, COMMAND is then run on the head, as for a Python script that calls ray.init().",
  flags: FLAGS,
  takesCommand: true,
  async run(values, _operands, toRun) {
    if ([values.tpu, values.hosts, values.sim].filter((value) => value !== undefined).length !== 1)
      throw usageError(
        "slice up needs one of --tpu, --hosts and --sim",
        "Try: chipmux slice up --sim v4-16 --slices 2",
      );
    for (const name of OUTRANKING.filter((name) => process.env[name]))
      warn(`${name} is set; unset it, or later slice commands will go by it instead of by this cluster`);
    if (values.sim !== undefined) return simulate(values.sim, values, toRun);
    if (toRun.length > 0 || values.slices !== undefined)
      throw usageError("--slices and a command go only with --sim", "Use `chipmux slice run` once the cluster is up.");
    return startInTurn(process.env, say, () => upOnHosts(values));
  },
});

async function simulate(type: string, { slices = "1", python, json }: Values<typeof FLAGS>, toRun: string[]) {
  const { env } = process;
  const options = { type, slices: parseCount(slices, "--slices"), python, env, say };
  const cluster = await startInTurn(env, say, () => startSimulatedCluster(options));
  if (toRun.length > 0) {
    const spawn = onHead(cluster, toRun, env);
    return (await new ForegroundCommand(spawn, { graceMs: DEFAULT_GRACE_MS }, new SignalRelay(true), warn).ended)
      .exitCode;
  }
  if (json)
    printJson({ schema: 1, simulated: true, type: cluster.type, slices: cluster.slices, folder: cluster.folder });
  else
    print(
      `Ray is up on ${plural(cluster.slices, `simulated ${cluster.type} slice`)}. Try: chipmux slice run -- chipmux ls`,
    );
  return 0;
}
