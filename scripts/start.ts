import { spawnSync } from "node:child_process";
import { listDevices } from "../src/index.js";

// A first look: what this host has, and a real model under a real lease.

function chipmux(shown: string, args: string[]): void {
  console.log(`\n$ chipmux ${shown}`);
  const { status } = spawnSync(process.execPath, ["dist/chipmux.cjs", ...args], { stdio: "inherit" });
  if (status !== 0) process.exit(status ?? 1);
}

// An ONNX model runs on the CPU, so that is what it leases, whatever else the host has.
const lease = ["run", "--kind", "cpu", "--wait", "30s", "--"];
const job = ["--import", "tsx", "scripts/edge-detector.ts"];

chipmux("ls", ["ls"]);
if ((await listDevices()).devices.length === 0) chipmux("ls --kind cpu", ["ls", "--kind", "cpu"]);
chipmux([...lease, "node", ...job].join(" "), [...lease, process.execPath, ...job]);
console.log("\nNext, try an 8-chip TPU host, with no TPU:  npx chipmux sim v6e-8 -- bash");
