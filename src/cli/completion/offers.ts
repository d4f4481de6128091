import { plural } from "../../common/text.js";
import { readHistory } from "../../history/reader.js";
import { JOB_STATES } from "../../history/types.js";
import type { Machine } from "../../host/machine.js";
import { ownUid, userName } from "../../host/users.js";
import { readLeases } from "../../inventory/claims.js";
import { discover } from "../../inventory/discovery.js";
import { loadVendors } from "../../inventory/registry.js";
import { listProfiles } from "../../sim/profiles.js";
import { usualTypes } from "../../slice/type-names.js";
import type { Candidate } from "./candidate.js";
import { jobCandidates, type Known } from "./job-candidates.js";

interface Situation {
  machine: Machine;
  /** What there is of the word, or of the list's last item. */
  typed: string;
  /** The value of `--kind`, if it has been given. */
  kind?: string;
}

type Source = (situation: Situation) => Candidate[] | Promise<Candidate[]>;

const plain = (texts: Iterable<string>) => [...texts].map((text) => ({ text }));
const jobs =
  (suits: (known: Known) => unknown): Source =>
  ({ machine }) =>
    jobCandidates(machine, suits);
const holds = jobs(({ claim, isOwn }) => isOwn && claim?.type === "hold");

/** Each reads only this host's files: none takes a lease, samples a device or asks a cluster. */
const SOURCES = {
  kinds: async ({ machine }) => plain((await loadVendors(machine)).map(({ kind }) => kind)),
  devices,
  states: () => plain(JOB_STATES),
  users: ({ machine }) => plain(new Set(readHistory(machine).map(({ uid }) => userName(uid)))),
  types: () => usualTypes().map(({ name, chips }) => ({ text: name, description: plural(chips, "chip") })),
  profiles: ({ typed }) => [
    ...listProfiles().map(({ name, summary }) => ({ text: name, description: summary })),
    // Any type is a profile too, but all of them at once would bury the rest.
    ...(typed.includes("-") ? plain(usualTypes().map(({ name }) => name)) : []),
  ],
  jobs: jobs(({ job }) => job),
  "live jobs": jobs(({ job, isLive }) => job && isLive),
  "live jobs and leases": jobs(({ isLive }) => isLive),
  "jobs that may succeed": jobs(({ job, isLive }) => job && (isLive || job.state === "succeeded")),
  "jobs with logs": jobs(({ job }) => job?.log || job?.type === "slice"),
  "ended jobs": jobs(
    ({ job, isLive, isOwn }) => job && isOwn && !isLive && job.type !== "sweep" && job.type !== "rank",
  ),
  "timed leases": jobs(({ claim }) => claim?.stage === "lease" && claim.untilMs),
  "slice runs": jobs(({ job }) => job?.type === "slice"),
  "live slice runs": jobs(({ job, isLive }) => job?.type === "slice" && (isLive || job.state === "lost")),
  holds: async (situation) => [...(await holds(situation)), ...plain(heldDevices(situation.machine))],
} satisfies Record<string, Source>;

/** What Tab offers: files, folders, the candidates of a source, or exactly these words. */
export type Offer = keyof typeof SOURCES | "files" | "folders" | readonly string[];

const BY_PLACEHOLDER: Record<string, Offer> = {
  KIND: "kinds",
  DEVICE: "devices",
  STATE: "states",
  USER: "users",
  TYPE: "types",
  PROFILE: "profiles",
  WHEN: ["today", "yesterday"],
  FILE: "files",
  PATH: "files",
  MODEL: "files",
  PROGRAM: "files",
  CAPTURE: "files",
  DIR: "folders",
  FOLDER: "folders",
};

/** In a placeholder such as `USER|all`, a word in capitals says what goes there, and one in lower case is itself. */
export function offersFor(placeholders: string): Offer[] {
  return (placeholders.match(/[\w.]*\w/g) ?? [])
    .map((word) => (/^[a-z][a-z\d]*$/.test(word) ? [word] : BY_PLACEHOLDER[word]))
    .filter((offer) => offer !== undefined);
}

export async function candidatesOf(offer: Offer, situation: Situation): Promise<Candidate[]> {
  if (typeof offer !== "string") return plain(offer);
  return offer === "files" || offer === "folders" ? [] : SOURCES[offer](situation);
}

/** A kind that is listed only on request, as the CPU is, waits for its first letter. */
async function devices({ machine, typed, kind }: Situation): Promise<Candidate[]> {
  const begun = (await loadVendors(machine))
    .filter((vendor) => (typed ? `${vendor.kind}:`.startsWith(typed.replace(/:.*/, ":")) : !vendor.onRequest))
    .map((vendor) => vendor.kind);
  const found = await discover(machine, kind === undefined ? begun : [kind]);
  return found.map(({ id, device, unusable }) => ({ text: id, description: unusable ? "unusable" : device.model }));
}

function heldDevices(machine: Machine): string[] {
  return readLeases(machine).flatMap(({ type, uid, devices }) => (type === "hold" && uid === ownUid() ? devices : []));
}
