import { DTYPE, UNARY } from "../src/compute/drivers/veda/abi.js";
import { CardContext } from "../src/compute/drivers/veda/card/context.js";
import { Pool } from "../src/compute/drivers/veda/card/pool.js";
import type { Tensor } from "../src/index.js";
import { reportGrowth } from "./growth.js";
import { chipmux } from "./library.js";
import { asyncLoop, type Contender, duel, syncLoop } from "./measure.js";
import { report } from "./report.js";

const device = new chipmux.Accelerator("ve:0");
const [a, b] = [device.ones([4]), device.ones([4])];

/** The processor time of all threads, so that what the card's thread does counts too. */
function allThreads(work: () => unknown, finish: () => unknown): Contender {
  return {
    async time(repeats) {
      const before = process.cpuUsage();
      for (let count = 0; count < repeats; count++) work();
      await finish();
      const { user, system } = process.cpuUsage(before);
      return (user + system) / repeats;
    },
  };
}

// One kernel on another card, with nothing of ours around it: the share of NEC's libraries and the stand-in.
const other = new CardContext("ve:1", 1);
const { pointer } = new Pool(other, Number.POSITIVE_INFINITY).take(16);
const bare = allThreads(
  () => other.veda.veda_tensors_ll_unary_tt(other.handle, pointer, pointer, pointer, 4, 4, 4, UNARY.ADD, DTYPE.F32),
  () => other.synchronize(),
);

const OPERATIONS: Record<string, () => Tensor> = {
  "a.add(b)": () => a.add(b),
  "a.mul(2.5)": () => a.mul(2.5),
  "a.exp()": () => a.exp(),
};
for (const [name, operation] of Object.entries(OPERATIONS)) {
  const times = await duel({
    bare,
    ours: allThreads(
      () => operation().dispose(),
      () => device.synchronize(),
    ),
  });
  const basis = `both threads, beyond ${times.bare.toFixed(1)} µs for a bare kernel`;
  report({ measure: `a queued ${name}`, value: times.ours - times.bare, unit: "µs", basis, target: { atMost: 20 } });
}

const reads = await duel({ dataSync: syncLoop(() => a.dataSync()), data: asyncLoop(() => a.data()) });
for (const [name, value] of Object.entries(reads))
  report({ measure: `a.${name}()`, value, unit: "µs", basis: "to the card's thread and back" });

await reportGrowth("operators", syncLoop(() => chipmux.scope(() => void a.unsqueeze(0).mul(2))).time, 500_000);
const data = new Float32Array(1024);
await reportGrowth(
  "copies in and out",
  syncLoop(() => chipmux.scope(() => device.tensor(data).dataSync())).time,
  50_000,
);
const { reservedBytes } = await device.memory();
report({
  measure: "the card's memory after all that",
  value: reservedBytes / 1024,
  unit: "KiB",
  basis: "reserved",
  target: { atMost: 1024 },
});
other.close();
