import { execFileSync } from "node:child_process";
import { mkdirSync, mkdtempSync, readdirSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { packStandalone } from "../src/export/standalone/pack.js";

// Writes one wheel, which carries the standalone archive's files, to dist-wheel/ or to the folder named.

const output = process.argv[2] ?? "dist-wheel";
const stage = mkdtempSync(join(tmpdir(), "chipmux-wheel-"));
const wheelsIn = (folder: string) =>
  readdirSync(folder)
    .filter((name) => /^chipmux-.*\.whl$/.test(name))
    .map((name) => join(folder, name));

try {
  const { path } = await packStandalone({ lean: true });
  execFileSync("tar", ["-xzf", path, "-C", stage]);
  mkdirSync(output, { recursive: true });
  for (const earlier of wheelsIn(output)) rmSync(earlier);
  // Debian's Python has pip only inside a virtual environment.
  execFileSync("python3", ["-m", "venv", join(stage, "venv")], { stdio: "inherit" });
  execFileSync(join(stage, "venv/bin/pip"), ["wheel", "--quiet", "--no-deps", "--wheel-dir", output, "./python"], {
    stdio: "inherit",
    env: { ...process.env, CHIPMUX_STANDALONE: join(stage, "chipmux"), PIP_DISABLE_PIP_VERSION_CHECK: "1" },
  });
  console.log(...wheelsIn(output));
} finally {
  rmSync(stage, { recursive: true, force: true });
}
