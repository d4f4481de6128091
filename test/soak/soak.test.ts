import { expect, test } from "vitest";
import { expectToSurviveStress } from "../support/stress.js";

const JOBS = Number(process.env.SOAK_JOBS ?? 20_000);

test(`${JOBS} contending jobs survive kills, stops, clean-ups and changes of the pool`, async () => {
  const tally = await expectToSurviveStress(JOBS);
  console.table(tally);
  expect(tally.jobs).toBeGreaterThanOrEqual(JOBS);
});
