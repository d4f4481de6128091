import { spawnSync } from "node:child_process";
import { listDevices } from "../src/index.js";

// A first look: what this host has, and a real job under a real lease.

const JOB = `
const cpus = require("node:fs").readFileSync("/proc/self/status", "utf8").match(/Cpus_allowed_list:\\s*(.*)/)[1];
console.log("This job leased " + process.env.CHIPMUX_DEVICES + " and may run on CPUs " + cpus + ".");`;

function chipmux(shown: string, args: string[]): void {
  console.log(`\n$ chipmux ${shown}`);
  const { status } = spawnSync(process.execPath, ["dist/chipmux.cjs", ...args], { stdio: "inherit" });
  if (status !== 0) process.exit(status ?? 1);
}

const { devices } = await listDevices();
const kind = devices.find(({ state, outsidePool }) => state === "free" && !outsidePool)?.kind ?? "cpu";
const lease = ["run", "--kind", kind, "--wait", "30s", "--"];

chipmux("ls", ["ls"]);
if (kind === "cpu") chipmux("ls --kind cpu", ["ls", "--kind", "cpu"]);
chipmux(`${lease.join(" ")} node -e ...`, [...lease, process.execPath, "-e", JOB]);
console.log("\nNext, try an 8-chip TPU host, with no TPU:  npx chipmux sim v6e-8 -- bash");
