import { ChipmuxError, usageError } from "../common/errors.js";
import { listChoices, splitList } from "../common/text.js";
import { readHistory } from "../history/reader.js";
import { MOST_CANDIDATES, searchHistory } from "../history/search.js";
import { readStatusFiles } from "../history/status-files.js";
import { type EntryLocation, readJobs, type StoredJob } from "../history/stored-job.js";
import { isActive } from "../history/types.js";
import type { Machine } from "../host/machine.js";
import { mayActFor, ownUid, userName } from "../host/users.js";
import { allClaims, type Claim } from "../inventory/claims.js";

const JOBS_READ_AT_ONCE = 50;

/** What an id or a name stands for. A hold, or a program's lease, is no job. */
export interface Target {
  id: string;
  uid: number;
  name?: string;
  job?: StoredJob;
  /** Its lease, or its ticket. */
  claim?: Claim;
}

/** Each of these is an id, the start of one, a name, or several with commas between. */
export function findTargets(machine: Machine, typed: readonly string[]): Target[] {
  if (typed.some((list) => splitList(list).length === 0))
    throw usageError("an id is empty", "If it comes from a variable, check that the variable is set.");
  const items = typed.flatMap((list) => list.split(",")).map((item) => ({ item, words: splitList(item) }));
  // A name may have spaces in it, so an item is tried whole before it is taken for several words.
  const lookUp = createLookUp(
    machine,
    items.flatMap(({ item, words }) => (words.length > 1 ? [item, ...words] : words)),
  );
  const targets = items.flatMap(({ item, words }) => {
    const whole = words.length > 1 ? lookUp(item) : undefined;
    return whole ?? words.map((word) => lookUp(word) ?? refuseUnknown(word));
  });
  return [...new Map(targets.map((target) => [target.id, target])).values()];
}

/** Like `findTargets`, for what only a job or a sweep can be. */
export function findJobs(machine: Machine, typed: readonly string[]): StoredJob[] {
  return findTargets(machine, typed).map(({ id, job }) => {
    if (job) return job;
    throw new ChipmuxError("NO_SUCH_LEASE", `${id} is a lease with no job in the history`, "See `chipmux queue`.");
  });
}

export function requireOwner({ id, uid }: Pick<Target, "id" | "uid">, action: string): void {
  if (mayActFor(uid)) return;
  const owner = userName(uid);
  throw new ChipmuxError("PERMISSION_DENIED", `${id} belongs to ${owner}`, `Only ${owner} or root can ${action}.`);
}

/** One user's jobs and sweeps that have not ended, and any job's lease that has outlived its record. */
export function findActive(machine: Machine, isWanted: (uid: number) => boolean): Target[] {
  const locations: EntryLocation[] = [];
  for (const reader of readHistory(machine, isWanted)) {
    reader.scan(({ sweepNumber, state, offset }) => {
      if (sweepNumber === 0 && isActive(state)) locations.push({ reader, offset });
    });
  }
  const jobs = readJobs(locations);
  const ids = new Set(jobs.map(({ info }) => info.id));
  const claims = allClaims(machine).filter(
    ({ uid, type, sweep = "" }) => isWanted(uid) && type === "job" && !ids.has(sweep),
  );
  return toTargets(jobs, claims);
}

/** This user's latest job or sweep that has a log of its own. */
export function findLatestDetached(machine: Machine): StoredJob | undefined {
  const isDetached = ({ info }: StoredJob) => info.log !== undefined;
  for (const reader of readHistory(machine, (uid) => uid === ownUid()).toReversed()) {
    const locations: EntryLocation[] = [];
    reader.scan(({ sweepNumber, offset }) => {
      if (sweepNumber === 0) locations.push({ reader, offset });
    });
    while (locations.length > 0) {
      const latest = readJobs(locations.splice(-JOBS_READ_AT_ONCE)).findLast(isDetached);
      if (latest) return latest;
    }
  }
  const older = readStatusFiles(machine, () => true);
  return latestOf(toTargets(older, []))[0]?.job;
}

function refuseUnknown(typed: string): never {
  const message = `no job or lease has the id or name "${typed}"`;
  throw new ChipmuxError("NO_SUCH_LEASE", message, "See `chipmux jobs` and `chipmux queue`.");
}

/** Reads the claims and the history once, for all that has been typed. A whole id comes before anything else. */
function createLookUp(machine: Machine, allTyped: readonly string[]): (typed: string) => Target | undefined {
  const claims = allClaims(machine);
  const textOf = (typed: string) => {
    const plain = typed.trim().toLowerCase();
    // `queue --json` also has the ids of leases that differ from their jobs'.
    return claims.find(({ id }) => id === plain)?.job ?? plain;
  };
  const texts = allTyped.map(textOf);
  const isMeant = (id: string, hasStatus: boolean) =>
    texts.some((text) => (hasStatus ? id.startsWith(text) : id === text));
  const targets = toTargets([...readJobs(searchHistory(machine, texts)), ...readStatusFiles(machine, isMeant)], claims);
  return (typed) => {
    const text = textOf(typed);
    return targets.find(({ id }) => id === text) ?? chooseAmong(targets, text, typed);
  };
}

/**
 * An active job with that name, or else the latest with it, or else one whose id starts so. Throws if several could be
 * meant.
 */
function chooseAmong(targets: Target[], text: string, typed: string): Target | undefined {
  const named = ownFirst(targets.filter(({ name, uid }) => name?.toLowerCase() === text && mayActFor(uid)));
  const active = named.filter(({ job, claim }) => claim ?? (job && isActive(job.info.state)));
  const begun = ownFirst(targets.filter(({ id }) => id.startsWith(text)));
  const [only, ...others] = active.length > 0 ? active : named.length > 0 ? latestOf(named) : begun;
  if (others.length === 0) return only;
  const ids = [only as Target, ...others].slice(0, MOST_CANDIDATES).map(({ id }) => id);
  const more = others.length >= MOST_CANDIDATES ? ", among others" : "";
  throw usageError(`"${typed}" could be ${listChoices(ids)}${more}`, "Give more of the id.");
}

function ownFirst(targets: Target[]): Target[] {
  const own = targets.filter(({ uid }) => uid === ownUid());
  return own.length > 0 ? own : targets;
}

function latestOf(targets: Target[]): Target[] {
  const timeOf = ({ job }: Target) => Date.parse(job?.info.submittedAt ?? "");
  return targets.toSorted((a, b) => timeOf(a) - timeOf(b)).slice(-1);
}

/** A job and its claim are one target. Of two jobs with one id, the first counts. */
function toTargets(jobs: readonly StoredJob[], claims: readonly Claim[]): Target[] {
  const targets = new Map<string, Target>();
  for (const job of jobs.toReversed())
    targets.set(job.info.id, { id: job.info.id, uid: job.uid, name: job.info.name, job });
  for (const claim of claims) {
    const id = claim.job ?? claim.id;
    // The name on a line's lease is its sweep's.
    const known = targets.get(id) ?? { id, uid: claim.uid, name: claim.sweep ? undefined : claim.name };
    if (known.uid === claim.uid) targets.set(id, { claim, ...known });
  }
  return [...targets.values()];
}
