import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { expect, test } from "vitest";
import { MODELS } from "../support/models.js";
import { scratchFolder } from "../support/scratch.js";
import { cloneWorkingTree, installApp, packedTarball, runIn } from "./installed.js";
import { peer } from "./peers.js";

const CONSUMER = `
import { Accelerator, ChipmuxError, type Device, jit, lease, listDevices, Model, run, type Vendor } from "chipmux";
import { checkVendor } from "chipmux/conformance";
import * as nn from "chipmux/nn";

const first: Device | undefined = (await listDevices()).devices[0];
{
  await using held = await lease({ chips: 2 });
  const { stdout } = await run(["printenv", "CHIPMUX_DEVICES"], { chips: 4, capture: true });
  console.log(first?.model, held.devices.join(), stdout?.trim());
}
// @ts-expect-error: the types must be real, not any
await lease({ chips: "three" }).catch((error) => console.log(error instanceof ChipmuxError));

using device = new Accelerator("cpu:0");
using model = await Model.load("double.onnx");
await model.launch(device);
using x = device.allocatePinnedMemory([4], "float32");
using y = device.allocatePinnedMemory([4], "float32");
const pages: Float32Array = x.data;
pages.set([1, 2, 3, 4]);
await model.inferPinnedMemory([x], [y]);
const step = jit((w, v) => nn.linear(w, v).add(1));
console.log(step(device.tensor(y), device.tensor(x)).item());
export const check: (vendor: Vendor) => Promise<unknown> = checkVendor;
`;

/** Leaves out those about this host's own settings for npm. */
function warningsIn(stderr: string): string[] {
  return stderr.split("\n").filter((line) => /warn/i.test(line) && !/Unknown (user|global|env) config/.test(line));
}

function expectWorkingInstall(app: string): void {
  writeFileSync(join(app, "double.onnx"), MODELS.double);
  writeFileSync(join(app, "main.ts"), CONSUMER);
  runIn(app, resolve("node_modules/.bin/tsc"), "--strict", "--module", "nodenext", "--target", "es2022", "main.ts");

  const chipmux = (...args: string[]) => runIn(app, "node_modules/.bin/chipmux", ...args).stdout;
  const inSimulation = (...command: string[]) => chipmux("sim", "v6e-8", "--", ...command);
  expect(inSimulation("node", "main.js")).toBe("TPU v6e tpu:0,tpu:1 tpu:4,tpu:5,tpu:6,tpu:7\ntrue\n61\n");
  expect(chipmux("infer", "double.onnx", "--runs", "10")).toContain("10 runs");
  const hook = inSimulation("chipmux", "run", "python3", "-c", "import sitecustomize; print(sitecustomize.__file__)");
  expect(hook).toContain(`${app}/node_modules/chipmux/python/`);
}

test.each(["npm10", "npm11"])("a fresh clone installs under %s with no warning or download, and starts", (name) => {
  const clone = cloneWorkingTree();
  const environment = [`PATH=${peer(name, "node_modules/.bin")}:${process.env.PATH}`, "TPU_SKIP_MDS_QUERY=1"];
  const npm = (...args: string[]) => runIn(clone, "env", ...environment, "npm", ...args);
  expect(`npm${npm("--version").stdout}`).toMatch(`${name}.`);

  // In the foreground, npm names each script that it runs.
  const { stdout, stderr } = npm("install", "--prefer-offline", "--foreground-scripts");
  expect(warningsIn(stderr)).toEqual([]);
  expect(stdout).toContain("> chipmux@");
  expect(stdout).not.toContain("> onnxruntime-node@");
  expect(readdirSync(`${clone}/node_modules/onnxruntime-node/bin/napi-v6/linux/x64`).join()).not.toContain("cuda");
  expect(npm("start").stdout).toMatch(/This job leased \w+:\d+[\s\S]*####[\s\S]*pinned memory[\s\S]*chipmux sim/);
});

test("the lock file has no download address, and no install script that is yet to be reviewed", () => {
  const { allowScripts } = JSON.parse(readFileSync("package.json", "utf8"));
  const packages = Object.entries<Record<string, unknown>>(
    JSON.parse(readFileSync("package-lock.json", "utf8")).packages,
  );
  expect(packages.filter(([, { resolved }]) => resolved)).toEqual([]);
  const scripted = packages.filter(([, { hasInstallScript, optional }]) => hasInstallScript && !optional);
  expect(scripted.map(([path, { dev }]) => [path, dev])).toEqual(
    Object.keys(allowScripts).map((name) => [`node_modules/${name}`, true]),
  );
});

test("the tarball works with no install script, and with no warning", () => {
  const app = scratchFolder();
  expect(warningsIn(installApp(app, packedTarball(), "--ignore-scripts"))).toEqual([]);
  expectWorkingInstall(app);
});

test("it installs from a git URL", () => {
  const app = scratchFolder();
  installApp(app, `git+file://${cloneWorkingTree()}`);
  expectWorkingInstall(app);
});
