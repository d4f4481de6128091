import { homedir } from "node:os";
import { join, resolve } from "node:path";
import type { Environment } from "./host.js";

/** Where this user keeps things of one sort that can be made again. It may not exist yet. */
export function cacheFolder(env: Environment, name: string): string {
  const usual = () => join(env.XDG_CACHE_HOME || join(env.HOME || homedir(), ".cache"), "chipmux");
  return resolve(env.CHIPMUX_CACHE_DIR || usual(), name);
}
