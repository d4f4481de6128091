import { execFileSync } from "node:child_process";
import { rmSync } from "node:fs";
import { expect, test } from "vitest";
import { Accelerator, type LaunchOptions, Model } from "../../src/index.js";
import { expectError } from "../support/errors.js";
import { simulate, type TestHost } from "../support/host.js";
import { MODELS } from "../support/models.js";

// What needs no qb Runtime. test/interop/mblt.test.ts has the rest.

function withEmptyPython(host: TestHost) {
  const VIRTUAL_ENV = `${host.root}/home/my venv`;
  execFileSync("python3", ["-m", "venv", "--without-pip", VIRTUAL_ENV]);
  return { ...host.env, VIRTUAL_ENV };
}

function expectFix(env: Record<string, string>, message: RegExp, fix: RegExp): void {
  const error = { code: "NO_DRIVER", message: expect.stringMatching(message), fix: expect.stringMatching(fix) };
  expect(() => new Accelerator("mblt:0", { env })).toThrow(expect.objectContaining(error));
}

test("a missing wheel gets the command that installs it, before the device's health is mentioned", async () => {
  const host = simulate("aries");
  const env = withEmptyPython(host);
  const fix = /`'.*my venv\/bin\/python' -m pip install mobilint-qb-runtime`/;
  expectFix(env, /mblt:0 needs qb Runtime/, fix);
  expect(await host.states()).not.toContain("leased");
  rmSync(`${host.root}/dev/aries0`);
  expectFix(env, /mblt:0 needs qb Runtime/, fix);
});

test("so do a missing libpython and a missing Python", () => {
  const host = simulate("aries");
  host.write("packages/qbruntime/__init__.py", "");
  host.write(
    "packages/sitecustomize.py",
    "import sysconfig; sysconfig.get_config_vars()['LDVERSION'] = '3.99'; print('hi')",
  );
  const env = { ...withEmptyPython(host), PYTHONPATH: `${host.root}/home/packages` };
  expectFix(env, /needs libpython3.99.so.1.0/, /apt install libpython3.99/);
  expectFix({ ...env, CHIPMUX_QB_PYTHON: "/no/python" }, /"\/no\/python", which does not run/, /Install Python/);
  expectFix({ ...host.env, PATH: "/nowhere" }, /none was found/, /pip install mobilint-qb-runtime/);
});

test.each<[object, RegExp]>([
  [{ coreMode: "dual" }, /no coreMode "dual"/],
  [{ layout: 4 }, /no layout 4/],
  [{ cores: [8] }, /from 0 to 7, but got \[8\]/],
  [{ cores: [] }, /a list of numbers/],
  [{ cores: 4 }, /a list of numbers/],
  [{ cores: [0], coreMode: "multi" }, /cores cannot be chosen/],
  [{ clusters: [0] }, /only in the core modes/],
  [{ outputDType: "int8" }, /need int8 inputs/],
  [{ threads: 2 }, /mxq has no option "threads"/],
])("a .mxq is not launched with %j", async (options, message) => {
  using device = new Accelerator("cpu:0");
  const model = await Model.load(Uint8Array.of(1), { format: "mxq" });
  await expectError(() => model.launch(device, options as LaunchOptions), "BAD_USAGE", message);
});

test("the bytes of a .mxq do not tell their format, and the error says how to", async () => {
  const fix = expect.stringContaining('{ format: "mxq" }');
  await expect(Model.load(Buffer.from("closed format"))).rejects.toMatchObject({ code: "BAD_MODEL", fix });
});

test("an NPU's options are not passed over for another format", async () => {
  using device = new Accelerator("cpu:0");
  const model = await Model.load(MODELS.double);
  await expectError(() => model.launch(device, { layout: "chw" }), "BAD_USAGE", /onnx has no option "layout"/);
});
