import { rmSync } from "node:fs";
import { expect, onTestFinished, test } from "vitest";
import { Machine } from "../../src/host/machine.js";
import { readLeases } from "../../src/inventory/claims.js";
import { type ClaimRecord, RECORD_FORMAT } from "../../src/inventory/record.js";
import { ClaimFile } from "../../src/lease/claim-file.js";
import { simulate } from "../support/host.js";

test("a record is published even if a clean-up takes the folder while it is being written", () => {
  const host = simulate("v5e-1");
  const warnings: string[] = [];
  const machine = new Machine(host.env, (message) => warnings.push(message));
  let cleanUps = 2;
  const record: ClaimRecord = {
    format: RECORD_FORMAT,
    type: "hold",
    devices: ["tpu:0"],
    count: 1,
    within: [],
    sinceMs: Date.now(),
    order: 1,
    pid: process.pid,
    startTick: 0,
    // It is read between the making of the draft and its renaming.
    get command() {
      if (cleanUps-- > 0) rmSync(host.stateFolder, { recursive: true });
      return "hold";
    },
  };
  const file = new ClaimFile(machine, "abcdefg", "lease", record);
  onTestFinished(() => file.withdraw());

  expect(readLeases(machine)).toMatchObject([{ id: "abcdefg", command: "hold" }]);
  expect(warnings).toEqual([]);
});
