import { findExecutable } from "../../host/executables.js";
import type { Environment } from "../../host/host.js";

/** Lines are written for bash. Without `--norc`, it would read ~/.bashrc whenever the sweep was started over ssh. */
export function shellForLines(env: Environment): string[] {
  const bash = findExecutable("bash", env) ?? findExecutable("bash", {});
  return bash ? [bash, "--norc", "-c"] : ["/bin/sh", "-c"];
}
