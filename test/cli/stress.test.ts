import { expect, test } from "vitest";
import { expectToSurviveStress } from "../support/stress.js";

test("300 contending jobs survive kills, stops, clean-ups and changes of the pool", { timeout: 240_000 }, async () => {
  expect((await expectToSurviveStress(300)).jobs).toBeGreaterThanOrEqual(300);
});
