import fc from "fast-check";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { parseMoment } from "../../src/common/moment.js";
import { Entry } from "../../src/history/entry.js";
import { ENTRY_BYTES, type EntryFields, encodeEntry, NAMED_DEVICES } from "../../src/history/entry-format.js";
import { JobRecorder } from "../../src/history/job-recorder.js";
import { SegmentReader } from "../../src/history/reader.js";
import { JOB_STATES } from "../../src/history/types.js";
import { Machine } from "../../src/host/machine.js";
import { findTargets } from "../../src/job/find.js";
import { simulate } from "../support/host.js";

describe("an entry of the history", () => {
  const time = fc.integer({ min: 1, max: 4e12 });
  const entries = fc.record({
    id: fc.stringMatching(/^[a-z][a-z0-9]{6}$/),
    type: fc.constantFrom("job", "sweep", "lease", "hold"),
    state: fc.constantFrom(...JOB_STATES),
    ...{ submittedMs: time, startedMs: time, endedMs: time },
    exitCode: fc.option(fc.integer({ min: 0, max: 255 }), { nil: undefined }),
    attempts: fc.nat(101),
    devices: fc
      .tuple(fc.stringMatching(/^[a-z][a-z0-9]{0,15}$/), fc.uniqueArray(fc.nat(NAMED_DEVICES - 1)))
      .map(([kind, indices]) => indices.sort((a, b) => a - b).map((index) => `${kind}:${index}`)),
  }) satisfies fc.Arbitrary<EntryFields>;

  test("is read as it was written", () => {
    fc.assert(
      fc.property(entries, (fields) => {
        const entry = new Entry(encodeEntry(fields).buffer);
        expect(entry.moveTo(0)).toBe(true);
        for (const [name, value] of Object.entries(fields)) expect(entry[name as keyof Entry]).toEqual(value);
      }),
    );
  });

  test("is refused if a byte of it has changed", () => {
    fc.assert(
      fc.property(entries, fc.nat(ENTRY_BYTES - 5), fc.integer({ min: 1, max: 255 }), (fields, at, flip) => {
        const bytes = encodeEntry(fields);
        bytes[at] = (bytes[at] as number) ^ flip;
        expect(new Entry(bytes.buffer).moveTo(0)).toBe(false);
      }),
    );
  });
});

test("ids, their starts and names are all found in one scan of the history", () => {
  const machine = new Machine(simulate("v5e-1").env);
  const jobs = { aaaaaaa: undefined, bbbbbbb: undefined, ccccccc: undefined, ddddddd: "long run", eeeeeee: undefined };
  for (const [id, name] of Object.entries(jobs)) {
    JobRecorder.submit(machine, id, { type: "run", command: "true", name }).finish({ exitCode: 0 });
  }
  const scan = vi.spyOn(SegmentReader.prototype, "scan");
  onTestFinished(() => scan.mockRestore());

  const found = findTargets(machine, ["ccccccc AAAAAAA", "Long run,bb"]);
  expect(found.map(({ id }) => id)).toEqual(["ccccccc", "aaaaaaa", "ddddddd", "bbbbbbb"]);
  expect(scan).toHaveBeenCalledOnce();
});

test.each([
  ["90m", new Date(2026, 0, 20, 10, 30)],
  [" 2 Weeks ago", new Date(2026, 0, 6, 12)],
  ["Yesterday", new Date(2026, 0, 19)],
  ["2026-01-05", new Date(2026, 0, 5)],
  ["2026-01-05 09:30", new Date(2026, 0, 5, 9, 30)],
  ["2026-01-05T09:30:00.250Z", new Date(Date.UTC(2026, 0, 5, 9, 30, 0, 250))],
])("the time %j", (text, expected) => {
  expect(parseMoment(text, "since", new Date(2026, 0, 20, 12).getTime())).toBe(expected.getTime());
});
