import { type Finding, fail, pass, warn } from "../../vendors/checkup.js";
import type { BoundCheck } from "../run-checks.js";
import type { Subject, Survey } from "../survey.js";

import { describeProcess } from "./holders.js";

/** For a runtime that takes one lock for the whole host, as libtpu does. */
export function runtimeLockChecks(survey: Survey, subject: Subject): BoundCheck[] {
  const { kind, onRequest, runtimeLock } = subject.vendor;
  if (onRequest || !runtimeLock) return [];
  const frameworks = subject.checkup.lock?.frameworks;
  return [{ id: `${kind}.lock`, after: [`${kind}.holders`], frameworks, run: () => judgeLock(survey, subject) }];
}

function judgeLock({ machine, listing }: Survey, { vendor, checkup }: Subject): Finding {
  const lock = listing.runtimeLocks.find(({ kind }) => kind === vendor.kind);
  if (!lock) return pass(`Nobody has ${vendor.runtimeLock?.name}'s lock`);
  const { name, path, state, owner, pid, user = "unknown", command = "" } = lock;
  if (checkup.lock?.isSkipped(machine.env)) return pass(`In this environment, ${name} takes no lock`);
  const runAnyway = "chipmux run -- COMMAND needs no such lock";
  if (state === "live") {
    const holder = describeProcess({
      pid: pid ?? 0,
      user,
      command,
      ageSeconds: machine.processes.describe(pid ?? 0)?.ageSeconds,
    });
    const stop = pid === undefined ? "Wait for it." : `Wait for it, or stop it: kill ${pid}`;
    return fail(`${name}'s lock is held by ${holder}`, `${stop}\nDeleting ${path} would only remove the guard.`);
  }
  const isShutOut = machine.access(path) === "denied";
  if (state === "unknown")
    return (isShutOut ? fail : warn)(
      `${path} is ${owner}'s, and from here it cannot be told whether that job still runs`,
      `Look on the host with chipmux who. Meanwhile, ${runAnyway}.`,
    );
  if (isShutOut)
    return fail(
      `${path} is stale: it was left by ${owner}, nobody holds it, and this user cannot open it`,
      `sudo rm ${path}\nWithout sudo, ${runAnyway}.`,
    );
  if (lock.blocksOthers)
    return warn(`${path} is stale: it was left by ${owner}, and shuts out other users`, `sudo rm ${path}`);
  return pass(`Nobody has ${name}'s lock`);
}
