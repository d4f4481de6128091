import { expect, test } from "vitest";
import type { OrtBuffer } from "../../src/compute/drivers/ort/buffers.js";
import { Accelerator, jit } from "../../src/index.js";
import { testState } from "../support/state.js";

const open = () => new Accelerator("cpu:0");
const device = open();

testState({ device, open, addressOf: (buffer) => (buffer as OrtBuffer).address, programs: 100 });

test("the event loop goes on while an asynchronous call computes", async () => {
  const x = device.ones([600, 600]);
  const cube = jit((m) => m.matmul(m).matmul(m).amax());
  const countTurns = async () => {
    let turns = 0;
    let isRunning = true;
    const turn = () => isRunning && setImmediate(turn, turns++);
    turn();
    const result = await cube.async(x);
    isRunning = false;
    return [result.item(), turns > 2];
  };
  // A busy machine may give this thread no time during one call. A call that blocked would never let it turn.
  await expect.poll(countTurns).toEqual([360_000, true]);
});
