import type { Reporter, TestModule } from "vitest/node";
import { groupBy } from "../../src/common/collections.js";

/** Ends a run with each skipped test and its reason, where Vitest itself only counts them. */
export const skipReporter: Reporter = {
  onTestRunEnd(modules: readonly TestModule[]) {
    const skipped = modules
      .flatMap((module) => [...module.children.allTests()])
      .flatMap((test) => {
        const result = test.result();
        const name = `${test.module.relativeModuleId} > ${test.fullName}`;
        // A test that a filter has left out is skipped too, but with no note.
        return result.state === "skipped" && result.note ? [{ name, reason: result.note }] : [];
      });
    for (const [reason, tests] of groupBy(skipped, ({ reason }) => reason)) {
      console.log([`These tests were skipped. ${reason}`, ...tests.map(({ name }) => `  ${name}`), ""].join("\n"));
    }
  },
};
