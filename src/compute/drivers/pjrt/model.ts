import { readFile } from "node:fs/promises";
import { isDeepStrictEqual } from "node:util";
import { ChipmuxError } from "../../../common/errors.js";
import { specOf } from "../../array/shape.js";
import type { ValueInfo } from "../../array/values.js";
import { runLater, type Steps } from "../../async/steps.js";
import type { LoadedModel, ModelSource } from "../../driver.js";
import type { Pointer } from "./api/struct.js";
import type { Cell } from "./cell.js";
import { type Compiler, refusal, withExecutable } from "./compiler.js";
import type { PjrtDevice } from "./device.js";
import { PjrtExecutable } from "./executable.js";
import type { Layout } from "./layout.js";
import { Program } from "./program.js";
import { isProgramFile, parseProgramFile } from "./program-file.js";
import type { Runner } from "./runner.js";
import { screenProgram } from "./screen.js";
import { readInterface } from "./signature.js";
import { Transfer } from "./transfer.js";

/** From StableHLO, or from an executable that has been serialized. */
export async function loadModel(runner: Runner, compiler: Compiler, source: ModelSource): Promise<LoadedModel<Cell>> {
  const { device } = runner;
  const { plugin } = device;
  let program: Program | undefined;
  try {
    const bytes = "path" in source ? await readFile(source.path) : source.bytes;
    if (source.format === "stablehlo") screenProgram(bytes);
    program = new Program(plugin, () =>
      source.format === "stablehlo" ? compiler.compile(bytes) : restore(device, compiler, bytes),
    );
    await runLater(program.prepare());
    const { inputs, outputs, inputLayouts, outputLayouts } = await runLater(
      withExecutable(plugin, program.loaded, (executable) => readInterface(plugin, executable)),
    );
    const ports = {
      inputs: inputs.map((input, index) => transferOf(device, input, inputLayouts[index] as Layout)),
      outputs: outputs.map((output, index) => transferOf(device, output, outputLayouts[index] as Layout)),
    };
    return Object.assign(new PjrtExecutable(runner, program, ports), { inputs, outputs });
  } catch (error) {
    program?.uses.release();
    throw refusal(source.name, error);
  }
}

function* restore({ client, kind }: PjrtDevice, compiler: Compiler, bytes: Uint8Array): Steps<Pointer> {
  const bare = { platform: client.platform, device: kind, executable: bytes };
  return yield* compiler.restore(isProgramFile(bytes) ? yield* parseProgramFile(bytes) : bare);
}

/** Only a layout that the program has chosen is spelled out. The device's default is left to the plugin. */
function transferOf(device: PjrtDevice, { name, dtype, shape }: ValueInfo, layout: Layout): Transfer {
  const spec = specOf(dtype, shape);
  if (spec.size === 0 || isDeepStrictEqual(layout, device.defaultLayout(spec))) return Transfer.of(spec);
  if (layout.tiles.length > 0 && (device.client.isHost || device.plugin.isForGpus)) {
    const message = `${name} has a tiled layout, which ${device.kind} does not use`;
    throw new ChipmuxError("UNSUPPORTED", message, "Export it without the tiling, which is meant for a TPU.");
  }
  return new Transfer(spec, layout);
}
