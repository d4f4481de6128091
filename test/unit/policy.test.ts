import fc from "fast-check";
import { describe, expect, test } from "vitest";
import type { Claim } from "../../src/inventory/claims.js";
import { allowanceOf, parsePolicy } from "../../src/lease/policy.js";
import { orderInTurn } from "../../src/lease/turns.js";

const HOUR = 3_600_000;
const [tpu, cpu] = [{ kind: "tpu" }, { kind: "cpu", onRequest: true }];

describe("a policy", () => {
  test("is read as people type and save it", () => {
    const typed = fc.record({
      mark: fc.constantFrom("", "\ufeff"),
      end: fc.constantFrom("\n", "\r\n", "\n\n", "  # why\n"),
      equals: fc.constantFrom("=", " = ", "\t=\t", ": "),
      spell: fc.constantFrom<(key: string) => string>(
        (key) => key,
        (key) => key.toUpperCase(),
        (key) => ` ${key.replace("-", "_")}`,
      ),
    });
    const settings = { "default-time": "8 Hours", "max-time": "2d", "max-devices": "4", "take-turns": "Yes" };
    fc.assert(
      fc.property(typed, ({ mark, end, equals, spell }) => {
        const text =
          mark +
          Object.entries(settings)
            .map(([key, value]) => spell(key) + equals + value)
            .join(end);
        const allowance = { defaultMs: 8 * HOUR, longestMs: 48 * HOUR, mostDevices: 4, takesTurns: true };
        expect(allowanceOf(parsePolicy(text), 1, tpu)).toEqual(allowance);
      }),
    );
  });

  test("has a user's section before everybody's, and a kind's limit before the general one", () => {
    const policy = parsePolicy(
      "default-time=8h\nmax-devices=4\nmax-devices.cpu=32\n[User 60101]\nmax-time=1h\nmax-devices=none",
    );
    expect([tpu, cpu].map((vendor) => allowanceOf(policy, 60_102, vendor).mostDevices)).toEqual([4, 32]);
    expect([tpu, cpu].map((vendor) => allowanceOf(policy, 60_101, vendor).mostDevices)).toEqual([undefined, 32]);
    expect(allowanceOf(policy, 60_101)).toMatchObject({ defaultMs: HOUR, longestMs: HOUR });
  });

  test("knows a user's name in any case", () => {
    expect(allowanceOf(parsePolicy("[user ROOT]\nmax-devices = 1"), 0, tpu).mostDevices).toBe(1);
  });

  test.each([
    ["max-time 2h", /line 1 .* is not a setting/],
    ["\n\nmax-time = 2", /line 3 .* not a duration/],
    ["max-time = 0", /line 1 .* at once/],
    ["max-devices = 2.5", /line 1 .* whole number/],
    ["max-devices =", /line 1 .* whole number/],
    ["take-turns = maybe", /line 1 .* "maybe"/],
    ["max-time = 1h\r\nmax_time = 2h", /line 2 .* already, on line 1/],
    ["max-time = 1h\n[user ada]\ndefault-time = 2h", /line 3 .* longer than max-time/],
    ["[user ada]\ntake-turns = yes", /line 2 .* one user/],
    ["[ada]", /line 1 .* is not a setting/],
  ])("%j is refused", (text, message) => expect(() => parsePolicy(text)).toThrow(message));
});

test("where users take turns, each keeps their own order, and nobody's later turn is ahead of another's earlier one", () => {
  fc.assert(
    fc.property(fc.array(fc.integer({ min: 0, max: 4 }), { maxLength: 60, size: "max" }), (arrivals) => {
      const tickets: (Claim & { turn: number })[] = [];
      for (const [index, uid] of arrivals.entries()) {
        const turn = tickets.filter((ticket) => ticket.uid === uid).length;
        const ticket = {
          uid,
          turn,
          devices: ["tpu:0"],
          within: [] as string[],
          order: 1e12 + 1000 * index,
        } as (typeof tickets)[number];
        tickets.push({ ...ticket, order: orderInTurn({ leases: [], tickets }, ticket, uid, 0) });
        tickets.sort((a, b) => a.order - b.order);
      }
      expect(tickets.map(({ turn }) => turn)).toEqual(tickets.map(({ turn }) => turn).sort((a, b) => a - b));
      expect(new Set(tickets.map(({ order }) => order)).size).toBe(arrivals.length);
    }),
  );
});
