import { formatDuration } from "../../common/duration.js";
import type { Mount } from "../../common/mount-info.js";
import { plural, shellQuote } from "../../common/text.js";
import { runBriefly } from "../../host/brief-child.js";
import type { Machine } from "../../host/machine.js";
import { type Finding, fail, pass, warn } from "../../vendors/checkup.js";
import { combine } from "../combine.js";
import { isRemote } from "./mounts.js";
import type { Storage } from "./storage.js";

const TIMEOUT_MS = 2000;

export async function judgeRemote({ machine, mounts }: Storage): Promise<Finding | undefined> {
  const remote = mounts.filter(isRemote);
  if (remote.length === 0) return undefined;
  const problems = await Promise.all(remote.map((mount) => problemsOf(machine, mount)));
  return combine(problems.flat(), pass(`${plural(remote.length, "network or FUSE mount")} answered`));
}

/** It asks from a child, because a call that is stuck on a mount cannot be interrupted, and would keep us from exiting. */
async function problemsOf(machine: Machine, mount: Mount): Promise<Finding[]> {
  const env = { PATH: "/usr/bin:/bin", LC_ALL: "C" };
  const { ending, stderr } = await runBriefly(["stat", "-f", "--", `${machine.path(mount.path)}/.`], env, TIMEOUT_MS);
  return ending === 0 ? [] : [describeTrouble(mount, ending === undefined ? undefined : stderr)];
}

/** @param complaint Absent if there was no answer at all. */
function describeTrouble({ path, type, source }: Mount, complaint: string | undefined): Finding {
  const isFuse = type.startsWith("fuse");
  const mount = `The ${type} mount of ${source} at ${path}`;
  if (complaint?.includes("Permission denied")) {
    const fix = isFuse ? "Mount it again with -o allow_other." : "Ask for access on its server.";
    return warn(`${mount} shuts out this user`, fix);
  }
  const reason = complaint?.trim().split(": ").at(-1) ?? `no answer within ${formatDuration(TIMEOUT_MS)}`;
  const unmount = `sudo umount --lazy ${shellQuote(path)}`;
  const again =
    type === "fuse.gcsfuse"
      ? `gcsfuse ${shellQuote(source)} ${shellQuote(path)}`
      : isFuse
        ? "Then start its daemon again."
        : "Then see that its server is up, and mount it again.";
  return fail(`${mount} is dead (${reason}), and whatever touches it will fail or hang`, `${unmount}\n${again}`);
}
