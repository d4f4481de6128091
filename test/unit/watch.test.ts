import fc from "fast-check";
import { expect, test } from "vitest";
import { drawFrame } from "../../src/cli/top/frame.js";
import { History } from "../../src/cli/top/history.js";
import { orUndefined } from "../../src/common/errors.js";
import type { Device } from "../../src/index.js";
import { Monitor } from "../../src/inventory/monitor.js";
import { decodeGauges } from "../../src/vendors/tpu/runtime-metrics.js";
import { simulate } from "../support/host.js";

test("any bytes from a metrics server give numbers or an error, and never more rows than they could hold", () => {
  const likelyBytes = fc.array(fc.oneof(fc.constantFrom(0x0a, 0x1a, 0x12, 0x10, 0x09, 2, 4, 8), fc.nat(255)));
  fc.assert(
    fc.property(likelyBytes, (bytes) => {
      const rows = orUndefined(() => decodeGauges(Uint8Array.from(bytes))) ?? [];
      return rows.length <= bytes.length && rows.every((row) => typeof row === "number");
    }),
  );
});

test("a graph tells no load, a little and no reading apart, and its history is bounded", () => {
  const history = new History();
  const add = (utilization?: number) => history.add([{ id: "tpu:0", readings: { utilization } } as Device]);
  add();
  expect(history.graph("tpu:0", "utilization", 6)).toBeUndefined();
  for (const share of [0, 0.001, 1]) add(share);
  expect(history.graph("tpu:0", "utilization", 6)).toBe("  ·▁▂█");
  for (let count = 0; count < 1000; count++) add(1);
  expect(history.graph("tpu:0", "utilization", 1000)?.trim()).toHaveLength(256);
});

test.each(["v6e-8", "8i", "mixed", "broken", "cpu"])(
  "top's lines fit any width on %s, with no controls",
  async (profile) => {
    const monitor = new Monitor({ env: simulate(profile).env });
    const view = { observation: await monitor.observe(), grids: await monitor.grids(), history: new History() };
    fc.assert(
      fc.property(fc.integer({ min: 1, max: 300 }), fc.string({ unit: "binary-ascii" }), (columns, text) => {
        for (const device of view.observation.devices) {
          Object.assign(device, { readings: { utilization: 1 }, holders: [{ pid: 1, user: text, command: text }] });
        }
        view.history.add(view.observation.devices);
        expect(drawFrame(view, columns).filter((line) => line.length > columns || /\p{Cc}/u.test(line))).toEqual([]);
      }),
    );
  },
);

test("without a terminal top prints one frame, or JSON", async () => {
  const host = simulate("v5e-4");
  await host.occupy("--devices tpu:2,3");
  const { code, stdout } = await host.chipmux("top");
  expect([code, stdout]).toEqual([0, expect.stringMatching(/\[0 free +\]──\[2 .*\n +│ +║\n.*running +tpu:2,3/s)]);
  expect(await host.json("top")).toMatchObject({
    schema: 1,
    devices: { length: 4 },
    leases: { length: 1 },
    waiting: [],
  });
});
