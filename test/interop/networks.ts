import { execFileSync } from "node:child_process";
import { mkdtempSync, readdirSync, readFileSync } from "node:fs";
import { expect } from "vitest";
import type { Accelerator, HostArray, Mesh, Model } from "../../src/index.js";
import { installation } from "../support/host.js";
import { parseNpy } from "../support/npy.js";
import { offline, peer, probe } from "./peers.js";

export const NETWORKS = ["mlp", "convnet", "transformer"];

/** Runs a JAX script on the CPU, with no network. */
export function runJax(python: string, cwd: string, ...args: string[]): void {
  const [file, ...rest] = offline(python, ...args);
  execFileSync(file, rest, {
    cwd,
    env: { PATH: process.env.PATH, JAX_PLATFORMS: "cpu", TPU_SKIP_MDS_QUERY: "1" },
    stdio: "pipe",
  });
}

/** A folder with NAME.mlir and NAME.mlirbc for each of export_networks.py's programs. */
export function exportNetworks(python = peer("jax")): string {
  const folder = mkdtempSync(`${installation}/networks-`);
  runJax(python, folder, probe("export_networks"));
  return folder;
}

/** What JAX was given, or gave. */
export function arraysOf(folder: string, network: string, side: "input" | "output"): HostArray[] {
  const names = readdirSync(folder).filter((name) => name.startsWith(`${network}.${side}`));
  return names.sort().map((name) => parseNpy(readFileSync(`${folder}/${name}`)));
}

/** Holds a launched network against JAX's outputs, from arrays and from pinned memory. */
export async function expectSameAsJax(
  model: Model,
  device: Accelerator | Mesh,
  folder: string,
  network: string,
  tolerance: number,
): Promise<void> {
  const [inputs, expected] = [arraysOf(folder, network, "input"), arraysOf(folder, network, "output")];
  expect(model.inputs).toEqual(inputs.map(({ dtype, shape }, index) => ({ name: `input${index}`, dtype, shape })));
  expectClose(await model.infer(inputs), expected, tolerance);

  for (const infer of ["inferPinnedMemorySync", "inferPinnedMemory"] as const) {
    const pinned = [...inputs, ...expected].map(({ shape, dtype }) => device.allocatePinnedMemory(shape, dtype));
    for (const [index, { data }] of inputs.entries()) pinned[index]?.data.set(data as never);
    await model[infer](pinned.slice(0, inputs.length), pinned.slice(inputs.length));
    expectClose(pinned.slice(inputs.length), expected, tolerance);
  }
}

function expectClose(actual: readonly HostArray[], expected: readonly HostArray[], tolerance: number): void {
  const specOf = ({ dtype, shape }: HostArray) => ({ dtype, shape });
  expect(actual.map(specOf)).toEqual(expected.map(specOf));
  const errors = actual.flatMap(({ data }, index) =>
    Array.from(data as Float32Array, (value, at) => Math.abs(value - Number(expected[index]?.data[at]))),
  );
  expect(Math.max(...errors)).toBeLessThan(tolerance);
}
