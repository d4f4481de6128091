import { expect, test } from "vitest";
import { Accelerator } from "../../src/index.js";
import { PROGRAM_CACHE, peer, xlaCpu } from "./peers.js";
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
