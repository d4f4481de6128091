import { groupBy } from "../../common/collections.js";
import { queryJobs } from "../../history/job-list.js";
import { isActive, type JobInfo } from "../../history/types.js";
import type { Machine } from "../../host/machine.js";
import { mayActFor, ownUid, userName } from "../../host/users.js";
import { allClaims, type Claim } from "../../inventory/claims.js";
import type { Candidate } from "./candidate.js";

/** Those that are running or queued come on top of these. */
const LATEST_JOBS = 50;

/** A job, a sweep, a hold or a program's lease. */
export interface Known {
  id: string;
  name?: string;
  description: string;
  isOwn: boolean;
  isLive: boolean;
  job?: JobInfo;
  claim?: Claim;
}

/** The ids and names of this user's that suit a command. Root also gets everybody's ids. */
export function jobCandidates(machine: Machine, suits: (known: Known) => unknown): Candidate[] {
  const all = listKnown(machine);
  const named = namesakes(all);
  return all.filter(suits).flatMap((known) => {
    const { id, name, description } = known;
    return [id, ...(name && named.includes(known) ? [name] : [])].map((text) => ({ text, description }));
  });
}

/** The oldest first. */
function listKnown(machine: Machine): Known[] {
  const claims = allClaims(machine).filter(({ uid }) => mayActFor(uid));
  const { jobs, sweeps } = queryJobs(machine, { limit: LATEST_JOBS }, true);
  const recorded = [...sweeps, ...jobs]
    .sort((a, b) => Date.parse(a.submittedAt) - Date.parse(b.submittedAt))
    .map((job) => ({
      id: job.id,
      name: job.name,
      description: `${job.state}: ${job.command ?? "batch"}`,
      isOwn: job.user === userName(ownUid()),
      isLive: isActive(job.state) || job.stillRunning === true,
      job,
      claim: claims.find((claim) => (claim.job ?? claim.id) === job.id),
    }));
  const unrecorded = claims
    .filter((claim) => !recorded.some(({ id }) => id === (claim.job ?? claim.id)))
    .map((claim) => ({
      id: claim.job ?? claim.id,
      name: claim.sweep ? undefined : claim.name,
      description: `${claim.stage === "lease" ? claim.devices.join(",") : "waiting"}: ${claim.note ?? claim.command}`,
      isOwn: claim.uid === ownUid(),
      isLive: true,
      claim,
    }));
  return [...recorded, ...unrecorded];
}

/** A name stands for its only live bearer, or if none is live for the latest. */
function namesakes(all: Known[]): Known[] {
  const own = all.filter(({ isOwn }) => isOwn);
  return [...groupBy(own, ({ name }) => name?.toLowerCase()).values()].flatMap((bearers) => {
    const live = bearers.filter(({ isLive }) => isLive);
    return live.length === 0 ? bearers.slice(-1) : live.length === 1 ? live : [];
  });
}
