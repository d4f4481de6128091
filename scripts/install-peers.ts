import { execFileSync } from "node:child_process";
import { existsSync, mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { parse, resolve } from "node:path";
import { messageOf } from "../src/common/errors.js";

// Makes an environment in .interop/ for each named peer of test/interop/peers/, or for all of them. NAME.txt lists what
// comes from PyPI, and NAME.conda what comes from conda-forge. A peer with both names its own Python in the second.
// NAME.debian lists Debian packages, which are only unpacked, since installing one would start its service.

const PEERS = "test/interop/peers";

const execute = (file: string, ...args: string[]) => execFileSync(file, args, { stdio: "inherit" });

function unpackDebian(packages: string[], folder: string): void {
  mkdirSync(folder, { recursive: true });
  execFileSync("apt-get", ["download", "-qq", ...packages], { cwd: folder, stdio: "inherit" });
  for (const archive of readdirSync(folder)) execute("dpkg-deb", "--extract", `${folder}/${archive}`, folder);
}

function install(name: string): void {
  const [conda, pip, debian] = [`${PEERS}/${name}.conda`, `${PEERS}/${name}.txt`, `${PEERS}/${name}.debian`];
  const lists = [conda, pip, debian].filter(existsSync);
  const folder = resolve(".interop", name);
  const stamp = `${folder}/installed.txt`;
  const wanted = lists.map((list) => readFileSync(list, "utf8")).join("");
  if (existsSync(stamp) && readFileSync(stamp, "utf8") === wanted) return;

  console.log(`Installing ${name} into .interop/`);
  rmSync(folder, { recursive: true, force: true });
  if (lists.includes(debian)) unpackDebian(wanted.trim().split("\n"), folder);
  else if (lists.includes(conda)) {
    const packages = readFileSync(conda, "utf8").trim().split("\n");
    execute("micromamba", "create", "--yes", "--quiet", "--prefix", folder, "--channel", "conda-forge", ...packages);
  } else execute("python3", "-m", "venv", folder);
  if (lists.includes(pip)) execute(`${folder}/bin/python`, "-m", "pip", "install", "--quiet", "--requirement", pip);
  writeFileSync(stamp, wanted);
}

const known = new Set(readdirSync(PEERS).map((file) => parse(file).name));
const named = process.argv.slice(2);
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
