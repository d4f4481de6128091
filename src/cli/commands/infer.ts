import { parseDuration } from "../../common/duration.js";
import { usageError } from "../../common/errors.js";
import { splitList } from "../../common/text.js";
import { Accelerator } from "../../compute/accelerator.js";
import type { HostArray } from "../../compute/array/values.js";
import type { ModelFormat } from "../../compute/driver.js";
import { HOST_DEVICE } from "../../compute/drivers/host-device.js";
import { pjrtDrivers } from "../../compute/drivers/pjrt/index.js";
import { Model } from "../../compute/model/model.js";
import { kindOf } from "../../inventory/discovery.js";
import { defineCommand, JSON_FLAG, type Values } from "../command.js";
import { optionalCount } from "../flag-values.js";
import { assignFiles, planOutputFiles, readArray, writeArray } from "../infer/files.js";
import { printReport, type Report } from "../infer/render.js";
import { madeUpInputs, type TimingPlan, timeModel } from "../infer/timing.js";
import { NPU_FLAGS, npuOptions } from "../npu-flags.js";
import { printJson } from "../output.js";

const USUAL_DURATION = "3s";

const FLAGS = {
  device: {
    value: "DEVICE",
    short: "d",
    help: `an id or a number; the default is 0, or ${HOST_DEVICE} for ONNX without a lease`,
  },
  plugin: { value: "PATH", help: "the PJRT plugin to use; by itself, it means --device pjrt:0" },
  output: { value: "DIR", short: "o", help: "write each output there, as NAME.npy" },
  time: { short: "t", help: `time it, for ${USUAL_DURATION}` },
  runs: { value: "N", help: "time this many runs" },
  for: { value: "TIME", help: "time it for this long" },
  concurrency: { value: "N", help: "how many timed calls run at once (default 1)" },
  dims: { value: "NAME=N,...", isList: true, help: "size the dynamic dimensions of made-up inputs (default 1)" },
  threads: { value: "N", help: "how many CPU threads the model uses (default: every core)" },
  ...NPU_FLAGS,
  ...JSON_FLAG,
} as const;

export const command = defineCommand({
  usage: "MODEL [[NAME=]INPUT.npy...] [OPTIONS]",
  details: "Without input files it describes the model. With --time as well, it times the model on made-up inputs.",
  flags: FLAGS,
  mostOperands: Number.POSITIVE_INFINITY,
  async run(values, [path, ...operands]) {
    if (path === undefined) throw usageError("infer needs a model", "Try: chipmux infer model.onnx");
    const plan = timingPlan(values);
    if (values.dims !== undefined && (operands.length > 0 || !plan)) {
      throw usageError("--dims sizes only the inputs that are made up for timing", "Give --time and no input files.");
    }
    using model = await Model.load(path);
    using device = new Accelerator(values.device ?? defaultDevice(model.format, values.plugin), {
      plugin: values.plugin,
    });
    await model.launch(device, {
      ...npuOptions(values),
      threads: optionalCount(values.threads, "--threads"),
    });
    const { runtime, concurrency } = device.capabilities;
    if (plan && plan.concurrency > concurrency) {
      throw usageError(
        `${device.id} runs at most ${concurrency} calls at once`,
        "Lower --concurrency. On the CPU, UV_THREADPOOL_SIZE raises the limit.",
      );
    }
    const { format, inputs, outputs, placement, metadata } = model;
    const report: Report = {
      schema: 1,
      model: path,
      format,
      device: device.id,
      runtime,
      placement,
      metadata,
      inputs,
      outputs,
    };
    if (model.overridableInputs.length > 0) report.overridableInputs = model.overridableInputs;
    const shouldRun = operands.length > 0 || plan || values.output !== undefined;
    const results = shouldRun ? await runAndTime(report, device, model, operands, values, plan) : [];
    if (values.json) printJson(report);
    else printReport(report, results);
    return 0;
  },
});

/** Adds to `report`, and returns the outputs. */
async function runAndTime(
  report: Report,
  device: Accelerator,
  model: Model,
  operands: string[],
  { output, dims }: Values<typeof FLAGS>,
  plan: TimingPlan | undefined,
): Promise<HostArray[]> {
  const areMadeUp = plan && operands.length === 0;
  const sources = areMadeUp
    ? new Map<string, string>()
    : assignFiles(operands, report.inputs, report.overridableInputs);
  const inputs = areMadeUp
    ? madeUpInputs(report.inputs, dims)
    : Object.fromEntries([...sources].map(([name, file]) => [name, readArray(file)]));
  const targets = output === undefined ? [] : await planOutputFiles(output, report.outputs, [...sources.values()]);

  // `infer` would first copy the inputs, which may fill most of the memory.
  const byName = model.inferSync(inputs);
  const outputs = report.outputs.map(({ name }) => byName[name] as HostArray);
  for (const [index, file] of targets.entries()) await writeArray(file, outputs[index] as HostArray);
  report.results = {
    inputs: [...report.inputs, ...model.overridableInputs].map(({ name }) => ({
      name,
      shape: inputs[name]?.shape,
      file: sources.get(name),
    })),
    outputs: report.outputs.map(({ name }, index) => ({ name, shape: outputs[index]?.shape, file: targets[index] })),
  };
  if (plan) report.timing = await timeModel(device, model, inputs, outputs, plan);
  return outputs;
}

function timingPlan({ time, runs, for: duration, concurrency }: Values<typeof FLAGS>): TimingPlan | undefined {
  if (!time && runs === undefined && duration === undefined && concurrency === undefined) return undefined;
  const limit = duration ?? (runs === undefined ? USUAL_DURATION : undefined);
  return {
    runs: optionalCount(runs, "--runs") ?? Number.POSITIVE_INFINITY,
    durationMs: limit === undefined ? Number.POSITIVE_INFINITY : parseDuration(limit, "--for"),
    concurrency: optionalCount(concurrency, "--concurrency") ?? 1,
  };
}

function defaultDevice(format: ModelFormat, plugin: string | undefined): string | number {
  if (plugin !== undefined) return "pjrt:0";
  if (format !== "onnx") return 0;
  const leased = splitList(process.env.CHIPMUX_DEVICES).find((id) => kindOf(id) !== kindOf(HOST_DEVICE));
  if (leased === undefined) return HOST_DEVICE;
  if (pjrtDrivers.some(({ kind }) => kind === kindOf(leased))) return leased;
  const message = `this job has leased ${leased}, which runs no ONNX model, though the CPU does`;
  throw usageError(message, `If that is what you want, add --device ${HOST_DEVICE}.`);
}
