import { execFileSync } from "node:child_process";
import { existsSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";

// Makes a virtual environment in .interop/ from each named file of test/interop/peers/, or from all of them.

const PEERS = "test/interop/peers";

function install(name: string): void {
  const list = `${PEERS}/${name}.txt`;
  const folder = `.interop/${name}`;
  const stamp = `${folder}/installed.txt`;
  const wanted = readFileSync(list, "utf8");
  if (existsSync(stamp) && readFileSync(stamp, "utf8") === wanted) return;

  console.log(`Installing ${list} into ${folder}`);
  rmSync(folder, { recursive: true, force: true });
  execFileSync("python3", ["-m", "venv", folder], { stdio: "inherit" });
  execFileSync(`${folder}/bin/pip`, ["install", "--quiet", "--requirement", list], { stdio: "inherit" });
  writeFileSync(stamp, wanted);
}

const named = process.argv.slice(2);
for (const name of named.length > 0 ? named : readdirSync(PEERS).map((file) => file.replace(/\.txt$/, "")))
  install(name);
