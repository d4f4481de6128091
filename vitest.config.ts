import { defineConfig } from "vitest/config";
import { skipReporter } from "./test/support/skip-reporter.js";

// Projects inherit nothing from the top level.
const shared = {
  globalSetup: "test/support/global-setup.ts",
  setupFiles: "test/support/setup.ts",
  expect: { poll: { timeout: 20_000, interval: 25 } },
  hookTimeout: 30_000,
};

const core = {
  ...shared,
  testTimeout: 60_000,
  // These tests often wait for a process, so it takes three workers to keep two cores busy.
  maxWorkers: 3,
  // Vitest needs this of a project with its own number of workers.
  sequence: { groupOrder: 1 },
};

export default defineConfig({
  test: {
    projects: [
      // Loading the source anew for each file would take a tenth of the time. Only the library's tests leave devices open.
      { test: { ...core, name: "core:cli", include: ["test/{unit,cli}/*.test.ts"], isolate: false } },
      { test: { ...core, name: "core:library", include: ["test/library/*.test.ts"] } },
      { test: { ...shared, name: "interop", include: ["test/interop/*.test.ts"], testTimeout: 300_000 } },
      { test: { ...shared, name: "libtpu", include: ["test/libtpu/*.test.ts"], testTimeout: 300_000 } },
      { test: { ...shared, name: "soak", include: ["test/soak/*.test.ts"], testTimeout: 4 * 3_600_000 } },
      // Each of its files wants the GPU to itself.
      {
        test: { ...shared, name: "gpu", include: ["test/gpu/*.test.ts"], testTimeout: 900_000, fileParallelism: false },
      },
    ],
    maxWorkers: 2,
    reporters: ["default", skipReporter],
  },
});
