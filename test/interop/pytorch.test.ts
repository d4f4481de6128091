import { expect, test } from "vitest";
import { Accelerator } from "../../src/index.js";
import { simulate } from "../support/host.js";
import { offline, PROGRAM_CACHE, peer, xlaCpu } from "./peers.js";
import { askPyTorch, problemsOn, problemsOnXla } from "./tensors/oracle.js";
import type { Outcome } from "./tensors/program.js";
import { SUITES } from "./tensors/suites.js";

const cpu = new Accelerator("cpu:0");
const xla = new Accelerator("pjrt:0", { plugin: xlaCpu(), env: { CHIPMUX_CACHE_DIR: PROGRAM_CACHE } });

for (const { name, generate, modes } of SUITES) {
  test(name, () => {
    const programs = generate();
    const outcomes = askPyTorch(peer("torch"), programs);
    const onCpu = programs.flatMap((program, index) =>
      modes.flatMap((mode) => problemsOn(cpu, program, outcomes[index] as Outcome, mode)),
    );
    expect([...onCpu, ...problemsOnXla(xla, programs, outcomes, modes)].slice(0, 20)).toEqual([]);
  });
}

test("a job that is cancelled saves while its data loader's workers are still there", async () => {
  const host = simulate("v5e-1");
  const program = `
import signal, sys, time, torch
def save(*_):
    time.sleep(0.5)
    print("saved", next(batches).item())
    sys.exit()
signal.signal(signal.SIGTERM, save)
batches = iter(torch.utils.data.DataLoader(range(100), num_workers=2))
print("training", next(batches).item(), next(batches).item())
time.sleep(600)`;
  const job = host.start("run", offline(peer("torch"), "-c", program));
  await job.shows(/training 0 1\n/);
  await host.chipmux(`cancel ${(await host.queue()).leases[0]?.id}`);
  expect((await job.done).stdout).toBe("training 0 1\nsaved 2\n");
});
