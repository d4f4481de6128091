import { execFileSync } from "node:child_process";
import { mkdtempSync, readdirSync, readFileSync } from "node:fs";
import { parseNpy } from "../../src/cli/infer/npy.js";
import type { HostArray } from "../../src/index.js";
import { installation } from "../support/host.js";
import { offline, peer, probe } from "./peers.js";

export const NETWORKS = ["mlp", "convnet", "transformer"];

/** Runs a JAX script on the CPU, with no network. */
export function runJax(cwd: string, ...args: string[]): void {
  const [file, ...rest] = offline(peer("tpu"), ...args);
  execFileSync(file, rest, {
    cwd,
    env: { PATH: process.env.PATH, JAX_PLATFORMS: "cpu", TPU_SKIP_MDS_QUERY: "1" },
    stdio: "pipe",
  });
}

/** A folder with NAME.mlir and NAME.mlirbc for each of export_networks.py's programs. */
export function exportNetworks(): string {
  const folder = mkdtempSync(`${installation}/networks-`);
  runJax(folder, probe("export_networks"));
  return folder;
}

/** What JAX was given, or gave. */
export function arraysOf(folder: string, network: string, side: "input" | "output"): HostArray[] {
  const names = readdirSync(folder).filter((name) => name.startsWith(`${network}.${side}`));
  return names.sort().map((name) => parseNpy(readFileSync(`${folder}/${name}`)));
}
