import { expect, onTestFinished, test, vi } from "vitest";
import { Arena } from "../../src/compute/drivers/ort/arena.js";
import { Accelerator, jit } from "../../src/index.js";

// In a file of its own, since the clock must be replaced before the CPU's first operator starts its timer.

test("the working memory of an asynchronous call goes back even if the call has outlasted the wait for idleness", async () => {
  vi.useFakeTimers({ toFake: ["setInterval", "clearInterval"] });
  onTestFinished(() => void vi.useRealTimers());
  using device = new Accelerator("cpu:0");
  const call = jit((x) => x.exp().sum()).async(device.zeros([4]));
  vi.advanceTimersByTime(60_000);
  expect((await call).item()).toBe(4);

  const shrink = vi.spyOn(Arena.prototype, "shrink");
  vi.advanceTimersByTime(60_000);
  expect(shrink).toHaveBeenCalledOnce();
});
