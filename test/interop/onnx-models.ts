import { execFileSync } from "node:child_process";
import { mkdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { resolve } from "node:path";
import { orUndefined } from "../../src/common/errors.js";
import { offline, peer, probe } from "./peers.js";

export const MODEL_FOLDER = resolve(".interop/cache/onnx-models");

/** Installs the models once, as pip does the other peers. Only the download has a network. */
export function installModels(): void {
  const stamp = `${MODEL_FOLDER}/installed.txt`;
  const wanted = [probe("onnx_models"), peer("torch", "installed.txt")]
    .map((path) => readFileSync(path, "utf8"))
    .join("");
  if (orUndefined(() => readFileSync(stamp, "utf8")) === wanted) return;
  rmSync(MODEL_FOLDER, { recursive: true, force: true });
  mkdirSync(MODEL_FOLDER, { recursive: true });
  const env = {
    ...process.env,
    HF_HUB_CACHE: resolve(".interop/cache/huggingface"),
    HF_HUB_DISABLE_TELEMETRY: "1",
    ORT_DISABLE_TELEMETRY: "1",
  };
  const script = (step: string): [string, ...string[]] => [peer("torch"), probe("onnx_models"), step, MODEL_FOLDER];
  for (const [file, ...args] of [script("download"), offline(...script("export"))])
    execFileSync(file, args, { env, stdio: "pipe", maxBuffer: 2 ** 28 });
  writeFileSync(stamp, wanted);
}
