import { spawnSync } from "node:child_process";

// What some tests need beyond Node, Python and a compiler. They are skipped without it, except in CI, where they fail.

const works = (command: string, args: string[], options = {}) =>
  process.env.CI === "true" || spawnSync(command, args, { stdio: "ignore", cwd: "/", ...options }).status === 0;

export const ADA = 60_101;
export const BOB = 60_102;

export const canSwitchUser = process.getuid?.() === 0 && works(process.execPath, ["-e", "0"], { uid: ADA, gid: ADA });
export const canIsolate = works("bwrap", ["--dev-bind", "/", "/", "--unshare-pid", "--proc", "/proc", "true"]);
