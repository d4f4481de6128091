import { readdirSync } from "node:fs";

// A user's history is a series of segments, so that the oldest can be removed whole. Each is two files: NAME.index, of
// entries that everybody may read, and NAME.details, which is private.

export const HISTORY_FORMAT = 1;

const INDEX_NAME = /^(\d{4}-\d\d-\d\d)\.(\d+)\.v(\d+)\.index$/;

export interface Segment {
  /** The day on which it was begun. */
  day: string;
  number: number;
  format: number;
  index: string;
  details: string;
}

export function segmentIn(folder: string, day: string, number: number, format = HISTORY_FORMAT): Segment {
  const stem = `${folder}/${day}.${number}.v${format}`;
  return { day, number, format, index: `${stem}.index`, details: `${stem}.details` };
}

export function oldestFirst(a: Segment, b: Segment): number {
  return a.day === b.day ? a.number - b.number : a.day < b.day ? -1 : 1;
}

export function listSegments(folder: string): Segment[] {
  const segments = readdirSync(folder).flatMap((name) => {
    const [, day, number, format] = INDEX_NAME.exec(name) ?? [];
    return day === undefined ? [] : segmentIn(folder, day, Number(number), Number(format));
  });
  return segments.sort(oldestFirst);
}
