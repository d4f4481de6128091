import { readFile, writeFile } from "node:fs/promises";
import { ChipmuxError, errnoOf, usageError } from "../../common/errors.js";
import { formatBytes } from "../../common/text.js";
import { formatShape } from "../../compute/array/describe.js";
import { type Assessment, assessProgram } from "../../compute/drivers/pjrt/ahead-of-time.js";
import { emitStableHlo } from "../../compute/drivers/pjrt/stablehlo/emit.js";
import { withFaultCode } from "../../compute/graph/requirements.js";
import { readSource } from "../../compute/model/source.js";
import { importWhole } from "../../compute/onnx/import/whole.js";
import { defineCommand, JSON_FLAG } from "../command.js";
import { withSizes } from "../infer/dimensions.js";
import { print, printJson } from "../output.js";
import { isSameFile } from "../same-file.js";

export const command = defineCommand({
  usage: "PROGRAM --for TYPE [OPTIONS]",
  details:
    "PROGRAM is an ONNX model, or StableHLO for one device. It needs libtpu, but no TPU.\n" +
    "It exits with 1 if the program does not fit in the memory of one device.",
  flags: {
    for: { value: "TYPE", help: "the TPU type, such as v6e-8" },
    dims: { value: "NAME=N,...", isList: true, help: "size an ONNX model's dynamic dimensions (default 1)" },
    output: {
      value: "FILE",
      short: "o",
      help: "save the compiled program, for Model.load and `chipmux infer` (StableHLO only)",
    },
    plugin: { value: "PATH", help: "the libtpu to use" },
    ...JSON_FLAG,
  },
  mostOperands: 1,
  async run({ for: type, dims, output, plugin, json }, [path]) {
    if (path === undefined || type === undefined)
      throw usageError("compile needs a program and a TPU type", "Try: chipmux compile net.mlir --for v6e-8");
    if (output !== undefined && isSameFile(output, path))
      throw usageError("--output would overwrite the program", "Name another file, such as net.pjrt.");
    const { code, signature } = await readProgram(path, dims, output !== undefined);
    const { file, ...figures } = await assessProgram(path, code, type, { env: process.env, plugin });
    const assessment = { ...figures, ...signature };
    // An executable that does not fit cannot run, and must not replace one that can.
    const written = assessment.fits ? output : undefined;
    if (file && written !== undefined) await save(file, written);
    if (json) printJson({ schema: 1, program: path, ...assessment, output: written });
    else printAssessment(path, assessment, written);
    return assessment.fits ? 0 : 1;
  },
});

/** For ONNX, the signature is the model's own, since the program takes the weights too. */
async function readProgram(path: string, dims: string | undefined, isForSaving: boolean) {
  const source = await readSource(path, undefined);
  if (source.format === "stablehlo") {
    if (dims !== undefined) throw usageError("--dims is for ONNX, since StableHLO has fixed shapes", "Leave it out.");
    return { code: await readFile(path) };
  }
  if (source.format !== "onnx") {
    const message = `expected ONNX or StableHLO, but ${path} is ${source.format}`;
    throw new ChipmuxError("UNSUPPORTED", message, "Compile the model that it was made from.");
  }
  if (isForSaving) {
    const fix = "Leave out --output, and launch the .onnx file. What a TPU compiles is kept in the cache.";
    throw usageError("an ONNX model's executable has no weights in it, and so cannot run by itself", fix);
  }
  const { graph, ...signature } = await importWhole(source, (inputs) =>
    withSizes(inputs, dims, "Export it with the shapes of its inputs."),
  );
  return { code: Buffer.from(emitStableHlo(withFaultCode(graph, { checksDivisors: true }) ?? graph)), signature };
}

async function save(file: Uint8Array, path: string): Promise<void> {
  await writeFile(path, file).catch((cause) => {
    throw new ChipmuxError("BAD_FILE", `cannot write ${path} (${errnoOf(cause)})`, "Choose another file.", { cause });
  });
}

function printAssessment(
  path: string,
  { type, device, fits, limitBytes, memory, inputs = [], outputs = [], reason }: Assessment,
  output?: string,
): void {
  const room = `one device of a ${type} (${device}), which has ${formatBytes(limitBytes)}`;
  print(`${path} ${fits ? "fits" : "does not fit"} ${room}.`, fits ? "green" : "red");
  if (reason) print(reason);
  if (memory) {
    const { peakBytes, argumentBytes, outputBytes, temporaryBytes, codeBytes } = memory;
    const parts = Object.entries({
      arguments: argumentBytes,
      outputs: outputBytes,
      temporaries: temporaryBytes,
    });
    const details = parts.map(([name, bytes]) => `${name} ${formatBytes(bytes)}`).join(", ");
    print(`It needs ${formatBytes(peakBytes)} at its peak (${details}), and ${formatBytes(codeBytes)} for code.`);
  }
  for (const { name, dtype, shape } of [...inputs, ...outputs]) print(`  ${name}  ${dtype} ${formatShape(shape)}`);
  if (output) print(`Wrote ${output}.`);
}
