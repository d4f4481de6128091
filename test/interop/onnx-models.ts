import { execFileSync } from "node:child_process";
import { mkdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { resolve } from "node:path";
import { orUndefined } from "../../src/common/errors.js";
import { offline, peer, probe } from "./peers.js";

export const MODEL_FOLDER = resolve(".interop/cache/onnx-models");

const HUB_ENV = {
  ...process.env,
  HF_HUB_CACHE: resolve(".interop/cache/huggingface"),
  HF_HUB_DISABLE_TELEMETRY: "1",
  ORT_DISABLE_TELEMETRY: "1",
};

/** The path of MiniLM in Hugging Face's cache, which is safe to fill while another test file installs the models. */
export function downloadMiniLm(): string {
  const script = `from huggingface_hub import hf_hub_download
print(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))`;
  return execFileSync(peer("torch"), ["-c", script], { env: HUB_ENV, encoding: "utf8", stdio: "pipe" }).trim();
}

/** Installs the models once, as pip does the other peers. Only the download has a network. */
export function installModels(): void {
  const stamp = `${MODEL_FOLDER}/installed.txt`;
  const wanted = [probe("onnx_models"), peer("torch", "installed.txt")]
    .map((path) => readFileSync(path, "utf8"))
    .join("");
  if (orUndefined(() => readFileSync(stamp, "utf8")) === wanted) return;
  rmSync(MODEL_FOLDER, { recursive: true, force: true });
  mkdirSync(MODEL_FOLDER, { recursive: true });
  const script = (step: string): [string, ...string[]] => [peer("torch"), probe("onnx_models"), step, MODEL_FOLDER];
  for (const [file, ...args] of [script("download"), offline(...script("export"))])
    execFileSync(file, args, { env: HUB_ENV, stdio: "pipe", maxBuffer: 2 ** 28 });
  writeFileSync(stamp, wanted);
}
