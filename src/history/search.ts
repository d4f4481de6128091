import { groupBy } from "../common/collections.js";
import { ID_LENGTH } from "../common/ids.js";
import type { Machine } from "../host/machine.js";
import type { Entry } from "./entry.js";
import { hashOfName, idNumber } from "./entry-format.js";
import { readHistory, type SegmentReader } from "./reader.js";
import type { EntryLocation } from "./stored-job.js";
import { isActive } from "./types.js";

/** How many jobs an error lists when a text could mean several. */
export const MOST_CANDIDATES = 4;

/**
 * For each text, the job with that id, or else enough of those with that name or that start of an id to choose among.
 * Each segment is scanned at most once, from the latest.
 */
export function searchHistory(machine: Machine, texts: readonly string[]): EntryLocation[] {
  const searches = [...new Set(texts)].map((text) => new Search(text));
  for (const reader of readHistory(machine).toReversed()) {
    const open = searches.filter(({ isSettled }) => !isSettled);
    if (open.length === 0) break;
    reader.scan(dispatchTo(open));
    for (const search of open) search.endSegment(reader);
  }
  return searches.flatMap(({ found }) => found);
}

/**
 * Hands each entry to the searches that it matches. Whole ids and names are looked up, since there may be thousands.
 */
function dispatchTo(searches: Search[]): (entry: Entry) => void {
  const forIds = searches.filter(({ lowestId, highestId }) => lowestId <= highestId);
  const byWholeId = new Map(forIds.filter(({ isWholeId }) => isWholeId).map((search) => [search.lowestId, search]));
  const forStarts = forIds.filter(({ isWholeId }) => !isWholeId);
  const byName = groupBy(searches, ({ nameHash }) => nameHash);
  const lowest = forIds.reduce((least, { lowestId }) => Math.min(least, lowestId), Number.POSITIVE_INFINITY);
  const highest = forIds.reduce((most, { highestId }) => Math.max(most, highestId), 0);
  return (entry) => {
    const { idNumber: id, nameHash } = entry;
    if (id >= lowest && id <= highest) {
      byWholeId.get(id)?.noteId(entry);
      for (const search of forStarts) if (id >= search.lowestId && id <= search.highestId) search.noteId(entry);
    }
    const named = nameHash === 0 ? undefined : byName.get(nameHash);
    if (named) for (const search of named) search.noteName(entry);
  };
}

/** The matches of one text. */
class Search {
  /** The ids that start with it, as numbers. Both are NaN if it could be no id. */
  readonly lowestId: number;
  readonly highestId: number;
  readonly isWholeId: boolean;
  readonly nameHash: number;
  found: EntryLocation[] = [];
  /** The job with this whole id has been found. */
  isSettled = false;
  /** Offsets in the segment that is being scanned. */
  #matches = noMatches();

  constructor(text: string) {
    const couldBeId = text.length <= ID_LENGTH && /^[a-z0-9]+$/.test(text);
    this.lowestId = couldBeId ? idNumber(text.padEnd(ID_LENGTH, "0")) : Number.NaN;
    this.highestId = couldBeId ? idNumber(text.padEnd(ID_LENGTH, "z")) : Number.NaN;
    this.isWholeId = this.lowestId === this.highestId;
    this.nameHash = hashOfName(text);
  }

  noteId({ offset }: Entry): void {
    this.#matches.byId.push(offset);
  }

  noteName({ offset, state }: Entry): void {
    (isActive(state) ? this.#matches.active : this.#matches.ended).push(offset);
  }

  endSegment(reader: SegmentReader): void {
    const { byId, ended, active } = this.#matches;
    const latest = (offsets: number[], count: number) => offsets.slice(-count).map((offset) => ({ reader, offset }));
    this.isSettled = this.isWholeId && byId.length > 0;
    if (this.isSettled) this.found = latest(byId, 1);
    // One more than is listed, to tell whether there are others.
    else this.found.push(...[byId, ended, active].flatMap((offsets) => latest(offsets, MOST_CANDIDATES + 1)));
    this.#matches = noMatches();
  }
}

function noMatches(): Record<"byId" | "ended" | "active", number[]> {
  return { byId: [], ended: [], active: [] };
}
