import { execFileSync } from "node:child_process";
import { cpSync, existsSync, mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { MODELS } from "../support/models.js";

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

function sh(cwd: string, ...[file = "", ...args]: string[]): string {
  // Without npm's own variables, which would point a nested npm back at this checkout.
  const env = Object.fromEntries(Object.entries(process.env).filter(([name]) => !/^npm_/.test(name)));
  return execFileSync(file, args, { cwd, env, encoding: "utf8", stdio: ["ignore", "pipe", "pipe"] });
}

/** A repository of the working tree's files, so that nothing is built in the checkout while other tests use it. */
function cloneWorkingTree(): { folder: string; repository: string } {
  const folder = mkdtempSync(join(tmpdir(), "chipmux-install-"));
  onTestFinished(() => rmSync(folder, { recursive: true, force: true }));
  const repository = join(folder, "repository");
  const files = sh(".", "git", "ls-files", "--cached", "--others", "--exclude-standard").trim().split("\n");
  for (const file of files.filter((path) => existsSync(path))) cpSync(file, join(repository, file));
  sh(repository, "git", "init", "--quiet");
  sh(repository, "git", "add", ".");
  sh(
    repository,
    "git",
    "-c",
    "user.name=test",
    "-c",
    "user.email=test@example.invalid",
    "commit",
    "--quiet",
    "-m",
    "Test",
  );
  return { folder, repository };
}

function expectWorkingInstall(folder: string, ...source: string[]): void {
  const app = join(folder, "app");
  mkdirSync(app);
  writeFileSync(join(app, "package.json"), '{ "type": "module", "private": true }');
  sh(app, "npm", "install", ...source);
  writeFileSync(join(app, "double.onnx"), MODELS.double);
  writeFileSync(join(app, "main.ts"), CONSUMER);
  sh(app, resolve("node_modules/.bin/tsc"), "--strict", "--module", "nodenext", "--target", "es2022", "main.ts");

  const inSimulation = (...command: string[]) => sh(app, "node_modules/.bin/chipmux", "sim", "v6e-8", "--", ...command);
  expect(inSimulation("node", "main.js")).toBe("TPU v6e tpu:0,tpu:1 tpu:4,tpu:5,tpu:6,tpu:7\ntrue\n61\n");
  expect(sh(app, "node_modules/.bin/chipmux", "infer", "double.onnx", "--runs", "10")).toContain("10 runs");
  const hook = inSimulation("chipmux", "run", "python3", "-c", "import sitecustomize; print(sitecustomize.__file__)");
  expect(hook).toContain("app/node_modules/chipmux/python/");
}

test("a fresh clone starts, and its tarball works with no install script", () => {
  const { folder, repository } = cloneWorkingTree();
  sh(repository, "npm", "install");
  expect(sh(repository, "env", "TPU_SKIP_MDS_QUERY=1", "npm", "start")).toMatch(
    /This job leased \w+:\d+[\s\S]*####[\s\S]*pinned memory[\s\S]*chipmux sim/,
  );
  const tarball = sh(repository, "npm", "pack", "--silent").trim().split("\n").at(-1) ?? "";
  expectWorkingInstall(folder, "--ignore-scripts", join(repository, tarball));
});

test("it installs from a git URL", () => {
  const { folder, repository } = cloneWorkingTree();
  expectWorkingInstall(folder, `git+file://${repository}`);
});
