import { execFileSync } from "node:child_process";
import { existsSync, mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { parse, resolve } from "node:path";
import { parseArgs } from "node:util";
import { messageOf } from "../src/common/errors.js";

// Makes an environment in .interop/ for each named peer of test/SUITE/peers/, or for all of them. A peer is these lists:
//   NAME.txt      packages from PyPI
//   NAME.no-deps  packages from PyPI that are installed without what they require
//   NAME.conda    packages from conda-forge, with the peer's own Python if it has NAME.txt too
//   NAME.debian   Debian packages, which are only unpacked, since installing one would start its service

const { values, positionals: named } = parseArgs({
  options: { suite: { type: "string", default: "interop" } },
  allowPositionals: true,
});
const PEERS = `test/${values.suite}/peers`;

const execute = (file: string, ...args: string[]) => execFileSync(file, args, { stdio: "inherit" });

function unpackDebian(packages: string[], folder: string): void {
  mkdirSync(folder, { recursive: true });
  execFileSync("apt-get", ["download", "-qq", ...packages], { cwd: folder, stdio: "inherit" });
  for (const archive of readdirSync(folder)) execute("dpkg-deb", "--extract", `${folder}/${archive}`, folder);
}

function install(name: string): void {
  const list = (ending: string) => `${PEERS}/${name}.${ending}`;
  const [conda, pip, noDeps, debian] = [list("conda"), list("txt"), list("no-deps"), list("debian")];
  const lists = [conda, pip, noDeps, debian].filter(existsSync);
  const folder = resolve(".interop", name);
  const stamp = `${folder}/installed.txt`;
  const wanted = lists.map((path) => readFileSync(path, "utf8")).join("");
  if (existsSync(stamp) && readFileSync(stamp, "utf8") === wanted) return;

  console.log(`Installing ${name} into .interop/`);
  rmSync(folder, { recursive: true, force: true });
  if (lists.includes(debian)) unpackDebian(wanted.trim().split("\n"), folder);
  else if (lists.includes(conda)) {
    const packages = readFileSync(conda, "utf8").trim().split("\n");
    execute("micromamba", "create", "--yes", "--quiet", "--prefix", folder, "--channel", "conda-forge", ...packages);
  } else execute("python3", "-m", "venv", folder);
  const pipInstall = (...args: string[]) => execute(`${folder}/bin/python`, "-m", "pip", "install", "--quiet", ...args);
  if (lists.includes(pip)) pipInstall("--requirement", pip);
  if (lists.includes(noDeps)) pipInstall("--no-deps", "--requirement", noDeps);
  writeFileSync(stamp, wanted);
}

const known = new Set(readdirSync(PEERS).map((file) => parse(file).name));
for (const name of named.length > 0 ? named : known) {
  if (!known.has(name)) throw new Error(`There is no peer "${name}" in ${PEERS}.`);
  try {
    install(name);
  } catch (error) {
    // The others are still installed, and no half of this one is left to be taken for the whole.
    rmSync(resolve(".interop", name), { recursive: true, force: true });
    console.error(`The peer ${name} could not be installed. ${messageOf(error)}`);
    process.exitCode = 1;
  }
}
