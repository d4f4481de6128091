import { Machine } from "../host/machine.js";
import { allClaims } from "../inventory/claims.js";
import { type Detached, startDetached } from "../job/detached.js";
import type { JobOptions } from "../job/options.js";
import type { DetachedTask } from "../job/protocol.js";
import { sayWaiting } from "./lease-flags.js";
import { print, printJson, say, warn } from "./output.js";

/** Starts a job or a sweep in the background, and prints its id. */
export async function detach(
  work: DetachedTask["work"],
  options: JobOptions,
  { json = false, quiet = false, input }: { json?: boolean; quiet?: boolean; input?: number },
): Promise<number> {
  let warned = false;
  const onWarning = (message: string) => {
    warned = true;
    warn(message);
  };
  const listeners = quiet ? { onWait: undefined } : { onWait: sayWaiting, onRemark: say };
  const started = await startDetached(work, { ...options, ...listeners, onWarning }, input);
  const { id, pid, devices, log, isPostponed } = started;
  const claims = allClaims(new Machine());
  const enclosing = claims.find((claim) => claim.id === process.env.CHIPMUX_LEASE);
  if (enclosing?.type === "job")
    warn(
      `this is still part of job ${enclosing.job ?? enclosing.id}, which waits for it if it succeeds, and stops it if not`,
    );
  const isSweep = "source" in work;
  const unrecorded = warned && !isSweep && !isPostponed && !claims.some((claim) => claim.id === id);
  const state = devices || (isSweep && !isPostponed) ? "running" : "waiting";
  if (json) printJson({ schema: 1, id, state, pid, devices, log, unrecorded: unrecorded || undefined });
  else print(id);
  const stop = unrecorded ? `kill ${pid}` : `chipmux cancel ${id}`;
  if (!quiet)
    say(`${describeStart(started, isSweep)}; see \`chipmux ${isSweep ? "jobs" : "logs -f"} ${id}\` and \`${stop}\``);
  return 0;
}

function describeStart({ devices }: Detached, isSweep: boolean): string {
  return isSweep ? "the sweep goes on in the background" : devices ? `running on ${devices.join(",")}` : "queued";
}
