import { execFile } from "node:child_process";
import { cpSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";
import type { TestProject } from "vitest/node";

declare module "vitest" {
  interface ProvidedContext {
    /** A copy of the built package that every user can read, with the compiled stand-ins beside it. */
    installation: string;
  }
}

const execute = promisify(execFile);

export default async function setup(project: TestProject): Promise<() => void> {
  const folder = mkdtempSync(join(tmpdir(), "chipmux-test-"));
  for (const path of ["package.json", "dist", "python", "examples", "node_modules/koffi", "node_modules/@koromix"]) {
    cpSync(path, join(folder, path), { recursive: true });
  }
  const compilations = Object.entries({
    aries: "libaries.so",
    "device-nodes": "libdevice-nodes.so",
    "early-ctrl-z": "libearly-ctrl-z.so",
    nvml: "libnvidia-ml.so.1",
    pjrt: "libtpu.so",
    "tpu-compiler": "libtpu-compiler.so",
    cuda: "libcuda.so.1",
  }).map(([source, library]) => {
    const flags = ["-std=c++17", "-Wall", "-Werror", "-shared", "-fPIC", `-Wl,-soname,${library}`];
    return execute("c++", [...flags, `test/stand-ins/${source}.cpp`, "-o", join(folder, library), "-ldl"]);
  });
  await Promise.all(compilations);
  await execute("chmod", ["-R", "a+rX", folder]);
  project.provide("installation", folder);
  return () => rmSync(folder, { recursive: true, force: true });
}
