import * as fs from "node:fs";
import { expect, test } from "vitest";
import { cacheFolder } from "../../src/host/cache-folder.js";
import { Machine } from "../../src/host/machine.js";
import { WorkingFolder } from "../../src/slice/folder.js";
import { Workspace } from "../../src/slice/host/workspace.js";
import type { Plan } from "../../src/slice/protocol.js";
import { functionTask } from "../../src/slice/tasks.js";
import { testWith } from "../support/abilities.js";
import { simulate } from "../support/host.js";

/** A project, and a way to put it on a host as a new run would. */
function project() {
  const host = simulate("cpu");
  const local = `${host.root}/home`;
  const machine = new Machine({ ...host.env, CHIPMUX_CACHE_DIR: `${host.root}/cache` });
  let runs = 0;
  const send = async (folder = new WorkingFolder(local)) => {
    const plan = { id: `run${++runs}`, project: "project", folder: { hash: folder.hash() } } as Plan;
    const uploads = cacheFolder(machine.env, "uploads");
    fs.mkdirSync(uploads, { recursive: true });
    fs.writeFileSync(`${uploads}/${folder.hash()}`, await folder.pack());
    const workspace = new Workspace(machine, plan);
    await workspace.receive(plan);
    return workspace.folder;
  };
  return { host, local, machine, send };
}

test("a host gets the files as they were when their hash was taken", async () => {
  const { host, local, send } = project();
  host.write("config", "0.1");
  const folder = new WorkingFolder(local);
  host.write("config", "0.9");
  expect(fs.readFileSync(`${await send(folder)}/config`, "utf8")).toBe("0.1");
  expect(new WorkingFolder(local).hash()).not.toBe(folder.hash());
});

test("an ignore file may start with a byte order mark, and one in UTF-16 is refused", () => {
  const { host, local } = project();
  for (const name of ["kept.log", "secret.log"]) host.write(name, "");
  host.write(".gitignore", "*.log\n.*\n");
  host.write(".chipmuxignore", "\ufeff!kept.log\r\n");
  expect(new WorkingFolder(local).files.map(({ name }) => name)).toEqual(["kept.log"]);
  host.write(".chipmuxignore", Buffer.from("\ufeffsecret.log\r\n", "utf16le"));
  expect(() => new WorkingFolder(local)).toThrow(/\.chipmuxignore is not UTF-8/);
});

test("modes, links, empty folders and long or odd names arrive", async () => {
  const { host, local, send } = project();
  const name = `${"깊은 폴더/".repeat(12)}-it's ${"x".repeat(150)}.sh`;
  fs.chmodSync(host.write(name, "true"), 0o755);
  fs.symlinkSync(name, `${local}/link`);
  fs.mkdirSync(`${local}/out`);
  const remote = await send();
  expect(fs.readlinkSync(`${remote}/link`)).toBe(name);
  expect(fs.readFileSync(`${remote}/link`, "utf8")).toBe("true");
  expect(fs.statSync(`${remote}/${name}`).mode & 0o100).toBe(0o100);
  expect(fs.readdirSync(`${remote}/out`)).toEqual([]);
});

test("a folder that has left the upload goes, unless it holds results, which are kept even if they are in the way", async () => {
  const { host, local, machine, send } = project();
  for (const name of ["package/code.py", "kept/readme", "out/readme"]) host.write(name, "");
  const remote = await send();
  fs.mkdirSync(`${remote}/package/__pycache__`);
  for (const name of ["package/__pycache__/code.pyc", "kept/result", "out/result"])
    fs.writeFileSync(`${remote}/${name}`, "");
  for (const name of ["package", "kept", "out"]) fs.rmSync(`${local}/${name}`, { recursive: true });
  fs.symlinkSync("nowhere", `${local}/out`);
  await send();
  expect(fs.readdirSync(remote)).toEqual(["kept", "out", "out.before-run2"]);
  for (const name of ["kept", "out.before-run2"]) expect(fs.readdirSync(`${remote}/${name}`)).toEqual(["result"]);
  expect(machine.warnings).toEqual([expect.stringContaining("has been renamed")]);
});

test("nothing is removed or written through a link that has taken the place of an uploaded folder", async () => {
  const { host, send } = project();
  host.write("data/index", "uploaded");
  host.tree.file("/disk/index", "precious");
  const remote = await send();
  fs.rmSync(`${remote}/data`, { recursive: true });
  fs.symlinkSync(`${host.root}/disk`, `${remote}/data`);
  await send();
  expect(fs.readFileSync(`${host.root}/disk/index`, "utf8")).toBe("precious");
  expect(fs.readFileSync(`${remote}/data/index`, "utf8")).toBe("uploaded");
});

const plainJavaScript = {
  met: !Reflect.get(process.features, "typescript"),
  reason: "They test a Node that cannot run TypeScript. Run them on Node 20.",
};

testWith(plainJavaScript)("a module that this Node cannot import is refused", () => {
  expect(() => functionTask(undefined, "job.ts", "train", [])).toThrow(/cannot import job\.ts/);
});
