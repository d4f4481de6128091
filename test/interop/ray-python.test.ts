import { existsSync } from "node:fs";
import { expect, test } from "vitest";
import { expectRefusal, simulate } from "../support/host.js";
import { probe, rayPython } from "./peers.js";

test("a simulated cluster runs decorated functions and classes, mends itself, and leaves nothing", async () => {
  const machine = simulate("cpu");
  const as = { env: { CHIPMUX_CACHE_DIR: `${machine.root}/cache`, PYTHONDONTWRITEBYTECODE: "1" } };
  const up = `slice up --sim v4-16 --slices 2 --python ${rayPython()}`;
  const expectToPass = async (tests: string) => {
    const { stderr, code } = await machine.chipmux(up, ["python", probe("decorated"), tests], as);
    expect(code, stderr).toBe(0);
    return stderr;
  };
  try {
    const { folder } = await machine.json(up, as);
    expectRefusal(await machine.chipmux("slice up --sim v4-8"), 2, /another cluster is up/);
    // Ray reports a system error for each worker that its own handler ends.
    expect(await expectToPass("Decorated")).not.toContain("The process receives a SIGTERM");

    // Its last test has killed a raylet.
    expect((await machine.chipmux(up)).code).toBe(0);
    expect((await machine.chipmux("slice ls")).stdout.match(/complete/g)).toHaveLength(2);
    await expectToPass("Preempted");
    await machine.chipmux("slice down");
    expect(existsSync(folder)).toBe(false);

    await machine.json(up, as);
    // Ray prints this, with a traceback, for a failed call whose ref is dropped unread.
    expect(await expectToPass("PreemptedInstances")).not.toMatch(/Unhandled error.*Conductor/);
  } finally {
    await machine.chipmux("slice down");
  }
}, 900_000);
