import { execFileSync, spawnSync } from "node:child_process";
import {
  closeSync,
  cpSync,
  existsSync,
  lstatSync,
  mkdirSync,
  mkdtempSync,
  openSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import { join, resolve } from "node:path";
import { packageVersion } from "../../src/common/package.js";
import { installation } from "../support/host.js";
import { scratchFolder } from "../support/scratch.js";

// chipmux as its users get it: a clone, the tarball that a clone packs, and an application that has installed either.

/** Runs a command as a user would, and throws with its output if it fails. */
export function runIn(cwd: string, ...[file = "", ...args]: string[]): { stdout: string; stderr: string } {
  // Without npm's own variables, which would point a nested npm back at this checkout.
  const env = Object.fromEntries(Object.entries(process.env).filter(([name]) => !/^npm_/.test(name)));
  const { status, stdout, stderr, error } = spawnSync(file, args, { cwd, env, encoding: "utf8", input: "" });
  if (status !== 0) throw error ?? new Error(`${[file, ...args].join(" ")} failed:\n${stdout}${stderr}`);
  return { stdout, stderr };
}

/** A repository of the working tree's files, so that nothing is built in the checkout while other tests use it. */
export function cloneWorkingTree(folder = scratchFolder()): string {
  const files = runIn(".", "git", "ls-files", "--cached", "--others", "--exclude-standard").stdout.trim().split("\n");
  for (const file of files.filter(isFile)) cpSync(file, join(folder, file));
  runIn(folder, "git", "init", "--quiet");
  runIn(folder, "git", "add", ".");
  runIn(folder, "git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", "commit", "-qm", "Test");
  return folder;
}

const isFile = (path: string) => lstatSync(path, { throwIfNoEntry: false })?.isFile();

/** What `npm pack` makes of the working tree. It is packed once for all the files of a run. */
export function packedTarball(): string {
  const tarball = join(installation, `chipmux-${packageVersion()}.tgz`);
  const lock = openSync(`${tarball}.lock`, "w");
  try {
    // The lock belongs to the open file, so it outlasts flock(1).
    execFileSync("flock", ["0"], { stdio: [lock] });
    if (!existsSync(tarball)) pack(installation);
    return tarball;
  } finally {
    closeSync(lock);
  }
}

function pack(destination: string): void {
  const clone = cloneWorkingTree(mkdtempSync(join(installation, "clone-")));
  symlinkSync(resolve("node_modules"), join(clone, "node_modules"));
  runIn(clone, "npm", "pack", "--pack-destination", destination);
  rmSync(clone, { recursive: true });
}

/** Makes `folder` an application of ES modules, with chipmux installed from `source`. Returns what npm warned of. */
export function installApp(folder: string, source = packedTarball(), ...flags: string[]): string {
  mkdirSync(folder, { recursive: true });
  writeFileSync(join(folder, "package.json"), '{ "type": "module", "private": true }');
  return runIn(folder, "npm", "install", "--prefer-offline", ...flags, source).stderr;
}
