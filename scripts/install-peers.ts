import { execFile } from "node:child_process";
import { existsSync, mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { parse, resolve } from "node:path";
import { parseArgs, promisify } from "node:util";
import { messageOf } from "../src/common/errors.js";

// Makes an environment in .interop/ for each named peer of test/SUITE/peers/, or for all of them. A peer is these lists:
//   NAME.txt      packages from PyPI
//   NAME.no-deps  packages from PyPI that are installed without what they require
//   NAME.conda    packages from conda-forge, with the peer's own Python if it has NAME.txt too
//   NAME.debian   Debian packages, which are only unpacked, since installing one would start its service
//   NAME.npm      packages from npm, whose install scripts are not run

const { values, positionals: named } = parseArgs({
  options: { suite: { type: "string", default: "interop" } },
  allowPositionals: true,
});
const PEERS = `test/${values.suite}/peers`;

/** An install keeps about one core busy. */
const AT_ONCE = 2;

/** A failure's message has what the program wrote on stderr. */
const run = promisify(execFile);

const packagesIn = (list: string) => readFileSync(list, "utf8").trim().split("\n");

async function unpackDebian(packages: string[], folder: string): Promise<void> {
  mkdirSync(folder, { recursive: true });
  await run("apt-get", ["download", "-qq", ...packages], { cwd: folder });
  for (const archive of readdirSync(folder)) await run("dpkg-deb", ["--extract", `${folder}/${archive}`, folder]);
}

async function install(name: string): Promise<void> {
  const list = (ending: string) => `${PEERS}/${name}.${ending}`;
  const [conda, pip, noDeps, debian, npm] = [list("conda"), list("txt"), list("no-deps"), list("debian"), list("npm")];
  const lists = [conda, pip, noDeps, debian, npm].filter(existsSync);
  const folder = resolve(".interop", name);
  const stamp = `${folder}/installed.txt`;
  const wanted = lists.map((path) => readFileSync(path, "utf8")).join("");
  if (existsSync(stamp) && readFileSync(stamp, "utf8") === wanted) return;

  console.log(`Installing ${name} into .interop/`);
  rmSync(folder, { recursive: true, force: true });
  if (lists.includes(debian)) await unpackDebian(packagesIn(debian), folder);
  else if (lists.includes(npm))
    await run("npm", ["install", "--ignore-scripts", "--prefix", folder, ...packagesIn(npm)]);
  else if (lists.includes(conda)) {
    await run("micromamba", [
      "create",
      "--yes",
      "--quiet",
      "--prefix",
      folder,
      "-c",
      "conda-forge",
      ...packagesIn(conda),
    ]);
  } else await run("python3", ["-m", "venv", folder]);
  const pipInstall = (...args: string[]) => run(`${folder}/bin/python`, ["-m", "pip", "install", "--quiet", ...args]);
  if (lists.includes(pip)) await pipInstall("--requirement", pip);
  if (lists.includes(noDeps)) await pipInstall("--no-deps", "--requirement", noDeps);
  writeFileSync(stamp, wanted);
}

async function installOrReport(name: string): Promise<void> {
  try {
    await install(name);
  } catch (error) {
    // The others are still installed, and no half of this one is left to be taken for the whole.
    rmSync(resolve(".interop", name), { recursive: true, force: true });
    console.error(`The peer ${name} could not be installed. ${messageOf(error)}`);
    process.exitCode = 1;
  }
}

const known = new Set(readdirSync(PEERS).map((file) => parse(file).name));
const unknown = named.find((name) => !known.has(name));
if (unknown) throw new Error(`There is no peer "${unknown}" in ${PEERS}.`);

// The installers draw from one iterator, so each takes the next peer that is left.
const waiting = (named.length > 0 ? new Set(named) : known).values();
await Promise.all(
  Array.from({ length: AT_ONCE }, async () => {
    for (const name of waiting) await installOrReport(name);
  }),
);
