import { asSimulated, stopSimulatedCluster } from "../../sim/cluster/lifecycle.js";
import { stopOnHosts } from "../../slice/bootstrap/down.js";
import { asOnHosts } from "../../slice/bootstrap/remembered.js";
import { recallCluster } from "../../slice/ray/remembered.js";
import { defineCommand, JSON_FLAG } from "../command.js";
import { print, printJson, warn } from "../output.js";

export const command = defineCommand({
  usage: "[OPTIONS]",
  details: "Runs that are still going end with the cluster.",
  flags: { forget: { help: "forget the cluster even if its head cannot be reached" }, ...JSON_FLAG },
  async run({ forget, json }) {
    const cluster = recallCluster(process.env);
    const simulated = asSimulated(cluster);
    if (simulated) await stopSimulatedCluster(simulated, process.env);
    const onHosts = asOnHosts(cluster);
    if (onHosts) await stopOnHosts(onHosts, { forget, warn });
    if (json) printJson({ schema: 1, stopped: cluster?.name ?? null });
    else print(cluster ? `Stopped ${cluster.name}.` : "No cluster is up.");
    return 0;
  },
});
