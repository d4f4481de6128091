import { RunView } from "../src/cli/slice/run-view.js";
import { range } from "../src/common/collections.js";
import { describeSlices } from "../src/slice/list.js";
import { rankVariables } from "../src/slice/rank-variables.js";
import { chooseShape } from "../src/slice/shape.js";
import { nodesOfSlice } from "../test/support/ray-nodes.js";
import { report } from "./report.js";

// What grows with the number of hosts, for more of them than can be started.

const [TYPE, SLICES, LINES] = ["v5p-8192", 2, 100];

const nodes = range(SLICES).flatMap((slice) => nodesOfSlice(`slice-${slice}`, TYPE));
const listing = JSON.stringify(nodes);
const log = range(LINES).flatMap((step) =>
  nodes.map((_, rank) => JSON.stringify({ type: "output", rank, stream: "stdout", text: `step ${step}, loss 0.1\n` })),
);

const began = performance.now();
const slices = describeSlices(JSON.parse(listing));
const layout = { shape: chooseShape(slices, undefined, SLICES), slices: SLICES, replicas: false, perChip: false };
for (const [sliceId, { hosts }] of slices.entries()) {
  const addresses = hosts.map(({ address }) => address);
  const coordinator = { address: addresses[0] as string, jax: 1, torch: 2 };
  for (const { worker } of hosts)
    rankVariables(layout, { attempt: 0, sliceId, worker, addresses, topology: "" }, coordinator, [], {});
}
const planned = performance.now();
let shown = 0;
const view = new RunView(
  () => true,
  () => void shown++,
);
for (const line of log) view.show(JSON.parse(line));
const merged = performance.now();

report({
  measure: `planning and log merging, ${nodes.length} hosts`,
  value: merged - began,
  unit: "ms",
  basis: `${(planned - began).toFixed(0)} ms to plan, and the rest for ${shown} lines`,
  target: { atMost: 1000 },
});
const value = (process.resourceUsage().maxRSS * 1024) / 1e6;
report({ measure: "its peak memory", value, unit: "MB", basis: "with the log and tsx", target: { atMost: 200 } });
