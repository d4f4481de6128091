import { plural } from "../../common/text.js";
import { formatShape } from "../../compute/array/describe.js";
import type { ModelMetadata, ModelValue, ValueInfo } from "../../compute/array/values.js";
import { formatDeclaredShape } from "../../compute/model/arguments.js";
import type { Placement } from "../../compute/npu-options.js";
import { print } from "../output.js";
import { printTable } from "../table.js";
import type { Timing } from "./timing.js";

const VALUES_SHOWN = 5;

/** What `infer --json` prints. */
export interface Report {
  schema: 1;
  model: string;
  format: string;
  device: string;
  runtime: string;
  placement?: Placement;
  metadata?: ModelMetadata;
  inputs: ValueInfo[];
  /** Those with a default, if there are any. */
  overridableInputs?: ValueInfo[];
  outputs: ValueInfo[];
  /** After a run: the shapes that were used, and the files that were read or written. */
  results?: { inputs: Result[]; outputs: Result[] };
  timing?: Timing;
}

interface Result {
  name: string;
  shape?: readonly number[];
  file?: string;
}

export function printReport(
  { model, format, device, runtime, placement, inputs, overridableInputs = [], outputs, results, timing }: Report,
  values: ModelValue[],
): void {
  print(`${model} (${format}) on ${device}, with ${runtime}`);
  if (placement) print(`Core mode: ${placement.coreMode}. Cores: ${placement.cores.join(", ")}`);
  const rows = [
    ...[...inputs, ...overridableInputs].map((info, index) => ({
      side: index < inputs.length ? "input" : "default",
      info,
      result: results?.inputs[index],
      value: undefined,
    })),
    ...outputs.map((info, index) => ({ side: "output", info, result: results?.outputs[index], value: values[index] })),
  ];
  printTable(rows, [
    { title: "", cell: ({ side }) => side },
    { title: "NAME", cell: ({ info }) => info.name },
    {
      title: "DTYPE",
      cell: ({ info }) =>
        [info.optional && "optional", info.container && `${info.container} of`, info.dtype].filter(Boolean).join(" "),
    },
    {
      title: "SHAPE",
      cell: ({ info, result }) => (result?.shape ? formatShape(result.shape) : formatDeclaredShape(info)),
    },
    { title: "FILE", cell: ({ result }) => result?.file },
    { title: "VALUES", cell: ({ info, value }) => (timing ? undefined : firstValues(info, value)) },
  ]);
  if (timing) printTiming(timing);
}

function firstValues({ dtype }: ValueInfo, value: ModelValue | undefined): string | undefined {
  // The other floats, and packed integers, would show as their bits.
  if (!value || !("data" in value) || !/^(bool|string|float(32|64)|u?int(8|16|32|64))$/.test(dtype)) return undefined;
  const shown = Array.from(value.data.slice(0, VALUES_SHOWN) as ArrayLike<unknown>, (item) =>
    dtype.startsWith("float") ? significant(item as number, 5) : String(item),
  );
  return [...shown, ...(value.data.length > VALUES_SHOWN ? ["…"] : [])].join(" ");
}

function significant(value: number, digits: number): string {
  return String(Number(value.toPrecision(digits)));
}

function printTiming({ runs, concurrency, pinned, perSecond, latencyMs }: Timing): void {
  const [scale, unit] = latencyMs.p50 < 1 ? [1000, "µs"] : [1, "ms"];
  const latencies = Object.entries(latencyMs).map(([name, ms]) => `${name} ${significant(ms * scale, 3)}`);
  print();
  print(`${plural(runs, "run")}, ${concurrency} at a time, ${pinned ? "in pinned memory" : "on copied arrays"}`);
  print(`Latency (${unit}): ${latencies.join("  ")}`);
  print(`Throughput: ${significant(perSecond, 4)} a second`);
}
