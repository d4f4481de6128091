import { specOf } from "../../../src/compute/array/shape.js";
import { supportedOperators } from "../../../src/compute/conformance/operators.js";
import { type Operands, SAMPLES, sampleOperands, UNTRACEABLE } from "../../../src/compute/conformance/samples.js";
import { assessProgram, Topology } from "../../../src/compute/drivers/pjrt/ahead-of-time.js";
import { emitStableHlo } from "../../../src/compute/drivers/pjrt/emit.js";
import { windowProgram, writeProgram } from "../../../src/compute/drivers/pjrt/ranges.js";
import * as g from "../../../src/compute/graph/build.js";
import { graphOf } from "../../../src/compute/graph/node.js";
import { record } from "../../../src/compute/tensor/compiled.js";
import { Accelerator, type DType } from "../../../src/index.js";
import { parseAcceleratorType } from "../../../src/vendors/tpu/accelerator-type.js";

// Asks the real libtpu, in a process of its own: `operators TYPE DTYPE...` or `topologies TYPE...`. Prints JSON.

async function compileOperators(type: string, dtypes: DType[]) {
  const cpu = new Accelerator("cpu:0");
  const supported = supportedOperators(cpu);
  const compiled: Record<string, number> = {};
  for (const dtype of dtypes) {
    const samples = Object.entries(SAMPLES).filter(
      ([name]) => supported[name]?.includes(dtype) && !UNTRACEABLE.includes(name),
    );
    const { results } = record(
      (...operands: Operands) => samples.map(([, sample]) => sample(...operands)),
      sampleOperands(cpu, dtype),
    );
    const maskedSelect = g.compress(g.input(dtype, [6]), g.input("bool", [6]), 3);
    const [whole, part] = [specOf(dtype, [4, 3]), specOf(dtype, [3])];
    compiled[dtype] = 0;
    for (const text of [
      emitStableHlo(graphOf([...results, maskedSelect])),
      windowProgram(whole, part),
      writeProgram(whole, part),
    ]) {
      const { outputs = [] } = await assessProgram(dtype, Buffer.from(text), type, { env: process.env });
      compiled[dtype] += outputs.length;
    }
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
