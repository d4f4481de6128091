import { spawnSync } from "node:child_process";
import { readFileSync, rmSync, writeFileSync } from "node:fs";
import { resolve } from "node:path";
import { orUndefined } from "../src/common/errors.js";

export const PRETRAINED = ".interop/pretrained";

const SCRIPT = "bench/export_models.py";
const PACKAGES = "test/bench/peers/exporter.txt";

function succeeds(file: string, args: string[], env = process.env): boolean {
  return spawnSync(file, args, { stdio: "inherit", env }).status === 0;
}

/** Downloads and exports the models, unless the same script and packages have done so already. False if that fails. */
export function fetchPretrained(): boolean {
  const stamp = `${PRETRAINED}/exported.txt`;
  const wanted = [PACKAGES, SCRIPT].map((path) => readFileSync(path, "utf8")).join("");
  if (orUndefined(() => readFileSync(stamp, "utf8")) === wanted) return true;

  if (!succeeds(process.execPath, ["--import", "tsx", "scripts/install-peers.ts", "--suite", "bench"])) return false;
  console.log(`Exporting the models into ${PRETRAINED}/`);
  rmSync(PRETRAINED, { recursive: true, force: true });
  const env = {
    ...process.env,
    HF_HUB_CACHE: resolve(".interop/cache/huggingface"),
    HF_HUB_DISABLE_TELEMETRY: "1",
    ORT_DISABLE_TELEMETRY: "1",
  };
  if (!succeeds(".interop/exporter/bin/python", [SCRIPT, PRETRAINED], env)) return false;
  writeFileSync(stamp, wanted);
  return true;
}
