import { assessProgram, Topology } from "../../../src/compute/drivers/pjrt/ahead-of-time.js";
import { emitStableHlo } from "../../../src/compute/drivers/pjrt/stablehlo/emit.js";
import { graphOf } from "../../../src/compute/graph/node.js";
import type { DType } from "../../../src/index.js";
import { parseAcceleratorType } from "../../../src/vendors/tpu/accelerator-type.js";
import { everyComputation } from "../../support/stablehlo.js";

// Asks the real libtpu, in a process of its own: `operators TYPE DTYPE...` or `topologies TYPE...`. Prints JSON.

async function compileOperators(type: string, dtypes: DType[]) {
  const compiled: Record<string, number> = {};
  for (const dtype of dtypes) {
    const text = emitStableHlo(graphOf(Object.values(everyComputation(dtype)).flat()));
    const { outputs = [] } = await assessProgram(dtype, Buffer.from(text), type, { env: process.env });
    compiled[dtype] = outputs.length;
  }
  return compiled;
}

function describeTopology(type: string) {
  using topology = new Topology(parseAcceleratorType(type), process.env);
  const places = topology.devices.map(({ attributes }) => attributes.coords as number[]);
  const sides = places[0]?.map((_, axis) => 1 + Math.max(...places.map((place) => place[axis] as number)));
  const hosts = new Set(topology.devices.map(({ processIndex }) => processIndex)).size;
  return { chips: new Set(places.map(String)).size, hosts, sides };
}

const [question, ...rest] = process.argv.slice(2);
const answer =
  question === "operators"
    ? await compileOperators(rest[0] as string, rest.slice(1) as DType[])
    : rest.map(describeTopology);
console.log(JSON.stringify(answer));
