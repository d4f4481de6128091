import { spawnSync } from "node:child_process";
import { createSimulation } from "../src/sim/simulation.js";
import { buildStandIn, onCards } from "../test/interop/veda-host.js";

// Runs ve-tensors.ts on simulated cards, with NEC's libraries over the stand-in for AVEO.

const { root, remove } = createSimulation("ve");
try {
  buildStandIn(`${root}/run`);
  const [file, ...args] = onCards(root, `${root}/run`, [process.execPath, ...process.execArgv, "bench/ve-tensors.ts"]);
  process.exitCode = spawnSync(file as string, args, { stdio: "inherit" }).status ?? 1;
} finally {
  remove();
}
