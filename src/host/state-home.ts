import { homedir } from "node:os";
import { join, resolve } from "node:path";
import type { Environment } from "./host.js";

/** Where this user keeps what chipmux has to remember. It may not exist yet. */
export function stateHome(env: Environment): string {
  return resolve(env.XDG_STATE_HOME || join(env.HOME || homedir(), ".local", "state"), "chipmux");
}
