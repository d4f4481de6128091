import { readFileSync } from "node:fs";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { parseRanks, parseVariables } from "../../src/cli/slice/flags.js";
import { range } from "../../src/common/collections.js";
import { LineMerger } from "../../src/slice/lines.js";
import { describeSlices } from "../../src/slice/list.js";
import type { LogRecord } from "../../src/slice/protocol.js";
import { firstRank, rankVariables, workerVariables } from "../../src/slice/rank-variables.js";
import { parseAddress } from "../../src/slice/ray/settings.js";
import { Results } from "../../src/slice/results.js";
import { chooseShape, shapeOf } from "../../src/slice/shape.js";
import type { Chip } from "../../src/vendors/tpu/discover.js";
import { nodesOfSlice } from "../support/ray-nodes.js";

describe("output", () => {
  const line = fc.string({ unit: fc.constantFrom("a", " ", "é", "[", "\t") });

  test("comes out in whole lines and in each rank's order, however it is cut and interleaved", () => {
    const written = fc.array(fc.array(line), { minLength: 1, maxLength: 4 });
    const cuts = fc.infiniteStream(fc.nat(20));
    fc.assert(
      fc.property(written, fc.constantFrom("\n", "\r\n"), cuts, (ranks, ending, choices) => {
        const unsent = ranks.map((lines) => `${lines.map((text) => text + ending).join("")}unfinished`);
        const records: LogRecord[] = [];
        while (unsent.some(Boolean)) {
          const rank = choices.next().value % ranks.length;
          const [rest, length] = [unsent[rank] as string, choices.next().value + 1];
          records.push({ type: "output", rank, stream: "stdout", text: rest.slice(0, length) });
          unsent[rank] = rest.slice(length);
        }
        const merger = new LineMerger();
        const merged = [...records, { type: "ended" } as const].flatMap((record) => merger.add(record));
        const linesOf = (own: number) => merged.filter(({ rank }) => rank === own).map(({ line }) => line);
        expect(range(ranks.length).map(linesOf)).toEqual(ranks.map((lines) => [...lines, "unfinished"]));
      }),
    );
  });

  test("a log that was written in format 1 gives its run's result", () => {
    const results = new Results("id", { capture: true });
    const lines = readFileSync("test/fixtures/slice-log-1.jsonl", "utf8").trim().split("\n");
    const records = lines.map((text) => JSON.parse(text)).filter(({ type }) => type);
    for (const record of records) results.add(record);
    expect(results.ofCommand(records.at(-1).error)).toMatchObject({
      exitCode: 7,
      failure: { rank: 1 },
      ranks: [
        { signal: "SIGTERM", stdout: "out\n" },
        { exitCode: 7, stdout: "out\n", stderr: "why\n", host: { worker: 1 } },
      ],
    });
  });
});

test("every rank has one number and one place, and only a multislice job is told of other slices", () => {
  const layout = fc.record({
    type: fc.constantFrom("v4-8", "v4-32", "v5p-64", "v6e-16"),
    slices: fc.integer({ min: 1, max: 3 }),
    replicas: fc.boolean(),
    perChip: fc.boolean(),
  });
  const chip = { generation: { functions: 1 } } as Chip;
  const chips = range(4).map((index) => ({ chip, libtpuIndex: index, path: `/dev/vfio/${index}`, port: () => index }));
  fc.assert(
    fc.property(layout, ({ type, ...rest }) => {
      const plan = { shape: shapeOf(type), ...rest };
      const hosts = plan.shape.chips / 4;
      const ranks = range(plan.slices * hosts).flatMap((index) => {
        const [sliceId, worker] = [Math.floor(index / hosts), index % hosts];
        const addresses = range(hosts).map((host) => `192.0.${sliceId}.${host}`);
        const place = { attempt: 0, sliceId, worker, addresses, topology: "" };
        const own = rankVariables(plan, place, { address: "192.0.0.0", jax: 1, torch: 2 }, chips, {});
        return own.map((env, local) => ({ env, number: firstRank(plan, place, 4) + local }));
      });
      const perSlice = hosts * (plan.perChip ? 4 : 1);
      const world = plan.replicas ? perSlice : perSlice * plan.slices;
      const isMultislice = plan.slices > 1 && !plan.replicas;
      expect(ranks).toMatchObject(
        range(perSlice * plan.slices).map((number) => ({
          number,
          env: {
            CHIPMUX_RANK: String(number % world),
            CHIPMUX_WORLD_SIZE: String(world),
            CHIPMUX_SLICE_ID: String(Math.floor(number / perSlice)),
            TPU_WORKER_ID: String(number % perSlice),
            MEGASCALE_NUM_SLICES: isMultislice ? String(plan.slices) : undefined,
          },
        })),
      );
      for (const { env } of ranks) expect(env.TPU_WORKER_HOSTNAMES?.split(",")).toHaveLength(perSlice);
    }),
    { numRuns: 60 },
  );
});

test.each([
  ["w-0,w-1", "w-0,w-1"],
  ["WARNING: no names, sorry", "192.0.2.1,192.0.2.2"],
  ["localhost", "192.0.2.1,192.0.2.2"],
])("a rank on a host whose list of hosts is %j is told %j", (inherited, told) => {
  const place = { worker: 1, addresses: ["192.0.2.1", "192.0.2.2"] };
  expect(workerVariables(place, { TPU_WORKER_HOSTNAMES: inherited }).TPU_WORKER_HOSTNAMES).toBe(told);
});

describe("a cluster's slices", () => {
  test("are complete exactly when each worker is there once", () => {
    fc.assert(
      fc.property(fc.array(fc.nat(3), { minLength: 1, maxLength: 6 }), (workers) => {
        const [slice] = describeSlices(nodesOfSlice("a", "v6e-16", workers));
        expect(slice?.state).toBe(workers.toSorted().join() === "0,1,2,3" ? "complete" : "broken");
        expect(slice?.missingWorkers).toEqual(range(4).filter((worker) => !workers.includes(worker)));
      }),
    );
  });

  test("may be too few for a run that will wait, but not all of another type", () => {
    const [wanted, one] = [shapeOf("v4-16"), describeSlices(nodesOfSlice("a", "v4-16"))];
    expect(() => chooseShape(one, wanted, 2)).toThrow(/expected 2 slices/);
    expect([one, []].map((slices) => chooseShape(slices, wanted, 2, true))).toEqual([wanted, wanted]);
    expect(() => chooseShape(one, shapeOf("v6e-32"), 1, true)).toThrow(/has no v6e-32/);
  });

  test("are found under any spelling of their type, and a request that they cannot meet says what there is", () => {
    const slices = describeSlices([...nodesOfSlice("a", "v5litepod-16"), ...nodesOfSlice("b", "v4-16")]);
    expect(chooseShape(slices, shapeOf(" V5E-16 "), 1).type).toBe("v5litepod-16");
    expect(() => chooseShape(slices, undefined, 1)).toThrow(/several types/);
    expect(() => chooseShape(slices, shapeOf("v4-16"), 2)).toThrow("expected 2 slices of v4-16, found 1");
    expect(() => chooseShape([], undefined, 1)).toThrow("no TPU slice");
  });
});

test.each([
  ["auto", "http://127.0.0.1:8265/"],
  [" head:6379 ", "http://head:8265/"],
  ["ray://head:10001", "http://head:8265/"],
  ["head:9000", "http://head:9000/"],
  ["proxy:80", "http://proxy/"],
  ["HTTPS://Proxy/ray", "https://proxy/ray/"],
  ["[::1]:6379", "http://[::1]:8265/"],
])("the address %j leads to %s", (typed, url) => {
  expect(parseAddress(typed).url.href).toBe(url);
});

test("any address, list of ranks or variable is understood, or is refused as bad usage", () => {
  const text = fc.string({ unit: fc.constantFrom(..."ab01:/-,=[]@ .", "http://", "ray://") });
  fc.assert(
    fc.property(text, (typed) => {
      for (const parse of [parseAddress, parseRanks, (setting: string) => parseVariables([setting])]) {
        try {
          parse(typed);
        } catch (error) {
          expect(error).toMatchObject({ code: "BAD_USAGE" });
        }
      }
    }),
  );
  expect(range(9).filter(parseRanks("0, 4-6"))).toEqual([0, 4, 5, 6]);
  expect(parseVariables(["A=b=c\nd", "EMPTY="])).toEqual({ A: "b=c\nd", EMPTY: "" });
});
