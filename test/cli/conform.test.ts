import { expect, test } from "vitest";
import { installation, simulate } from "../support/host.js";

test("a device that refuses every operator fails their rules, which list and count the refusals", async () => {
  // This plugin starts, and has no function that computes.
  const conform = `conform --plugin ${installation}/libtpu.so --json`;
  const { code, stdout, stderr } = await simulate("cpu").chipmux(conform, [], { env: { CHIPMUX_CACHE_DIR: "cache" } });
  const { ok, refusals, results } = JSON.parse(stdout.slice(stdout.indexOf("{"), stdout.lastIndexOf("}") + 1));
  const onOperators = results.filter(({ rule }: { rule: string }) => rule.startsWith("the operators on"));
  const refusing = { problem: "it has refused every one", refused: expect.arrayContaining(["add", "cat"]) };
  expect(onOperators).toMatchObject(Array(10).fill(refusing));
  expect([code, ok, refusals > 700]).toEqual([1, false, true]);
  expect(stderr).toMatch(/ \d+ refused: abs, neg, /);
  expect(stderr).toContain(`It has refused ${refusals} pairs of an operator and a dtype.`);
});
