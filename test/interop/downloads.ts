import { execFileSync } from "node:child_process";
import { resolve } from "node:path";
import { peer, probe } from "./peers.js";

// Pretrained models are installed once, as pip installs the other peers. The tests themselves have no network.

export const DOWNLOADS = resolve(".interop/cache");

/** Gives its folder. */
export function downloadDistilgpt2(): string {
  const env = { ...process.env, HF_HUB_CACHE: `${DOWNLOADS}/huggingface`, HF_HUB_DISABLE_TELEMETRY: "1" };
  const printed = execFileSync(peer("torch"), [probe("fine_tune"), "download"], {
    env,
    encoding: "utf8",
    stdio: "pipe",
  });
  return JSON.parse(printed);
}

/** By the download of the example that uses it. Gives its folder. */
export function downloadMiniLM(): string {
  const env = { ...process.env, XDG_CACHE_HOME: DOWNLOADS };
  execFileSync(process.execPath, ["examples/semantic-search.mjs", "anything", ".gitignore"], { env, stdio: "pipe" });
  return `${DOWNLOADS}/chipmux/models/Xenova/all-MiniLM-L6-v2`;
}
