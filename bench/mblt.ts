import { writeFileSync } from "node:fs";
import { resolve } from "node:path";
import { range } from "../src/common/collections.js";
import { createSimulation } from "../src/sim/simulation.js";
import { mxq, QB_STAND_IN, type StandInModel } from "../test/support/mxq.js";
import { reportGrowth } from "./growth.js";
import { chipmux } from "./library.js";
import { asyncLoop, duel, syncLoop } from "./measure.js";
import { PythonPeer } from "./python-peer.js";
import { report } from "./report.js";

// chipmux's own cost, over the stand-in for qb Runtime's extension. Nothing here says anything of Mobilint's hardware.

const SHAPE = [1, 2, 3];
const CORES = 8;
const input = [new Float32Array(6)];

Object.assign(process.env, QB_STAND_IN, { CHIPMUX_QB_PYTHON: resolve(".interop/mobilint/bin/python") });

for (const profile of ["aries", "regulus"]) {
  const { root, remove } = createSimulation(profile);
  process.once("exit", remove);
  process.env.CHIPMUX_ROOT = root;
  using device = new chipmux.Accelerator(0);
  using python = new PythonPeer("mobilint");

  const launch = async (changes: Partial<StandInModel>) => {
    writeFileSync(`${root}/net.mxq`, mxq({ operation: "none", ...changes }));
    const model = await chipmux.Model.load(`${root}/net.mxq`);
    await model.launch(device);
    return model;
  };
  const model = await launch({});
  const [x, y] = [[device.allocatePinnedMemory(SHAPE)], [device.allocatePinnedMemory(SHAPE)]];
  const pinned = syncLoop(() => model.inferPinnedMemorySync(x, y));
  const plain = syncLoop(() => model.inferSync(input));
  const { pinnedAccess } = device.capabilities;
  const isShared = pinnedAccess === "shared";

  const setup = `import numpy as np, qbruntime as qb; qb.set_log_level(qb.LogLevel.Off)
device, model = qb.Accelerator("${profile}", 0), qb.Model("${root}/net.mxq", qb.ModelConfig()); model.launch(device)
x = [np.zeros([${SHAPE}], np.float32)]
${isShared ? `pinned = [[device.allocate_pinned_memory([${SHAPE}], np.float32)] for _ in "xy"]` : ""}`;
  const inPython = python.contender(setup, "model.infer_hwc(x)");
  const duels = {
    [`inferPinnedMemorySync, ${pinnedAccess}`]: {
      ours: pinned,
      theirs: isShared ? python.contender(setup, "model.infer_pinned_memory(*pinned)") : inPython,
    },
    ...(isShared ? {} : { inferSync: { ours: plain, theirs: inPython } }),
  };
  for (const [name, contenders] of Object.entries(duels)) {
    const { ours, theirs } = await duel(contenders);
    const basis = `${(ours / theirs).toFixed(1)} × the same call in Python, ${theirs.toFixed(1)} µs`;
    report({ measure: `our own time in ${name}`, value: ours - theirs, unit: "µs", basis, target: { atMost: 20 } });
  }
  await reportGrowth(`pinned calls, ${pinnedAccess}`, pinned.time, 100_000);
  if (isShared) {
    await reportGrowth(
      "allocations, shared",
      syncLoop(() => device.allocatePinnedMemory([1024]).dispose()).time,
      10_000,
    );
    continue;
  }
  await reportGrowth("sync calls", plain.time, 100_000);
  await reportGrowth("async calls", asyncLoop(() => model.infer(input)).time, 30_000);

  const slow = await launch({ seconds: 0.05 });
  const { one, eight } = await duel({
    one: asyncLoop(() => slow.infer(input)),
    eight: asyncLoop(() => Promise.all(range(CORES).map(() => slow.infer(input)))),
  });
  const basis = `one call that takes a core for 50 ms: ${(one / 1000).toFixed(1)} ms`;
  report({ measure: `${CORES} concurrent calls`, value: eight / one, unit: "×", basis, target: { atMost: 1.1 } });
}
