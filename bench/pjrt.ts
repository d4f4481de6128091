import { reportGrowth } from "./growth.js";
import { chipmux } from "./library.js";
import { asyncLoop, duel, syncLoop } from "./measure.js";
import { PythonPeer } from "./python-peer.js";
import { report } from "./report.js";
import { XLA_CPU } from "./xla-cpu.js";

const device = new chipmux.Accelerator("pjrt:0", { env: XLA_CPU });
using jax = new PythonPeer("jax", { JAX_PLATFORMS: "cpu", TPU_SKIP_MDS_QUERY: "1" });

/** x * x + x, with its pinned memory. */
async function launch(length: number) {
  const type = `tensor<${length}xf32>`;
  const text = `func.func @main(%x: ${type}) -> ${type} {
    %square = stablehlo.multiply %x, %x : ${type}
    %y = stablehlo.add %square, %x : ${type}
    return %y : ${type} }`;
  const model = await chipmux.Model.load(Buffer.from(text));
  await model.launch(device);
  const [inputs, outputs] = [[device.allocatePinnedMemory([length])], [device.allocatePinnedMemory([length])]];
  return {
    sync: () => model.inferPinnedMemorySync(inputs, outputs),
    offLoop: () => model.inferPinnedMemory(inputs, outputs),
  };
}

for (const [name, length] of Object.entries({ tiny: 4, "1 MB": 2 ** 18, "16 MB": 2 ** 22 })) {
  const setup = `import jax, numpy as np; f = jax.jit(lambda x: x * x + x); x = np.ones(${length}, np.float32); f(x)`;
  const times = await duel({
    ours: syncLoop((await launch(length)).sync),
    theirs: jax.contender(setup, "np.asarray(f(x))"),
  });
  const basis = `JAX: ${times.theirs.toFixed(1)} µs`;
  report({
    measure: `a compiled call, host to host, ${name}`,
    value: times.ours / times.theirs,
    unit: "×",
    basis,
    target: { atMost: 1 },
  });
}

const { sync, offLoop } = await launch(4);
const small = device.ones([4]);
await reportGrowth("calls", syncLoop(sync).time, 100_000);
await reportGrowth("async calls", asyncLoop(offLoop).time, 100_000);
await reportGrowth("operators, each read", syncLoop(() => chipmux.scope(() => small.mul(2).dataSync())).time, 100_000);
