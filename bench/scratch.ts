import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";

/** An empty folder that goes when the process ends. */
export function scratchFolder(): string {
  const folder = mkdtempSync(join(tmpdir(), "chipmux-bench-"));
  process.once("exit", () => rmSync(folder, { recursive: true }));
  return folder;
}
