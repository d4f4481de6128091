import { packagePath } from "../common/package.js";
import type { Grant } from "../lease/grant.js";
import type { LeaseEstate } from "../lease/kept-lease.js";
import { Companion } from "./companion.js";
import { withoutNodeSettings } from "./node-settings.js";

/** A shorter job gets no heir. If its supervisor is killed this early, the lease's record protects its survivors. */
const APPOINT_AFTER_MS = 20;
/** It names nothing that a `pkill -f` for the job, for chipmux or for Node would match. */
const STANDBY = 'trap "" HUP; read -r _; exec "$HEIR_RUNTIME" "$HEIR_PROGRAM"';

export interface Will extends LeaseEstate {
  /** The job is to end with its supervisor. */
  killsJob: boolean;
}

/**
 * Has a shell stand by with copies of the lease's locks. If this process is killed, the shell becomes heir-main.ts,
 * which keeps the lease for as long as any of the job lives.
 * @returns A function that dismisses it.
 */
export function appointHeir({ request, lease }: Grant, killsJob: boolean): () => void {
  const describe = () => ({
    file: "/bin/sh",
    argv: ["sh", "-c", STANDBY],
    env: {
      ...withoutNodeSettings(request.machine.env),
      HEIR_RUNTIME: process.execPath,
      HEIR_PROGRAM: packagePath("dist", "heir.cjs"),
      HEIR_WILL: JSON.stringify({ ...lease.estate, killsJob } satisfies Will),
    },
    fds: new Map(lease.fds.map((fd) => [fd, fd])),
    ownGroup: true,
    // A Ctrl-Z just before it leaves our group would stop it ahead of its exec, which this process is waiting for.
    blockedSignals: ["SIGTSTP" as const],
  });
  let heir: Companion | undefined;
  const appoint = () => {
    heir = new Companion(describe);
  };
  const timer = killsJob ? void appoint() : setTimeout(appoint, APPOINT_AFTER_MS);
  return () => {
    clearTimeout(timer);
    heir?.dismiss();
  };
}
