import { encodeOnnx } from "../../onnx/encode.js";
import type { Ort, Pointer } from "./api.js";
import { createPlainSession, runWithoutInputs } from "./session.js";

const ARENA_ALLOCATOR = 1;
const DEFAULT = -1;

/** It allocates one number, and so gives the runtime an occasion to shrink the arena. */
const SMALLEST_MODEL = {
  inputs: [],
  nodes: [{ op: "Neg", inputs: ["x"], output: "y" }],
  weights: { x: { dtype: "float32" as const, shape: [], data: new Float32Array(1) } },
  outputs: [{ name: "y" }],
};

/**
 * The memory for intermediates that all the plain sessions of a process share. Fresh pages cost more than most kernels,
 * and with an arena each, hundreds of sessions would keep their largest intermediates for good.
 */
export class Arena {
  readonly #ort: Ort;
  readonly #session: Pointer;
  readonly #shrinking: Pointer;

  constructor(ort: Ort) {
    const { api } = ort;
    const memory = ort.get(api.CreateCpuMemoryInfo, ARENA_ALLOCATOR, 0);
    const settings = ort.get(api.CreateArenaCfg, 0, DEFAULT, DEFAULT, DEFAULT);
    // It fails if another thread has been here, whose arena serves as well.
    api.ReleaseStatus(api.CreateAndRegisterAllocator(ort.env, memory, settings));
    api.ReleaseArenaCfg(settings);
    api.ReleaseMemoryInfo(memory);

    this.#ort = ort;
    this.#session = createPlainSession(ort, encodeOnnx(SMALLEST_MODEL));
    this.#shrinking = ort.get(api.CreateRunOptions);
    ort.owe("ReleaseSession", this.#session);
    ort.owe("ReleaseRunOptions", this.#shrinking);
    ort.check(api.AddRunConfigEntry(this.#shrinking, "memory.enable_memory_arena_shrinkage", "cpu:0"));
    // An arena never gives back its first region, so that must be a small one.
    this.shrink();
  }

  /** Gives back what no run is using. */
  shrink(): void {
    this.#ort.api.ReleaseValue(runWithoutInputs(this.#ort, this.#session, "y", this.#shrinking));
  }
}
