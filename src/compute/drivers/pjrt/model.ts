import { readFile } from "node:fs/promises";
import { isDeepStrictEqual } from "node:util";
import { ChipmuxError } from "../../../common/errors.js";
import { specOf } from "../../array/shape.js";
import type { ValueInfo } from "../../array/values.js";
import { runLater, type Steps } from "../../async/steps.js";
import type { LoadedModel, ModelSource } from "../../driver.js";
import type { Pointer } from "./api/struct.js";
import type { Cell } from "./cell.js";
import { type Compiler, type Partitioning, refusal, withExecutable } from "./compiler.js";
import type { PjrtDevice } from "./device.js";
import { PjrtExecutable } from "./executable.js";
import type { MemoryLayout } from "./layout.js";
import type { Sharding } from "./mesh/sharding.js";
import { Program } from "./program.js";
import { isProgramFile, parseProgramFile } from "./program-file.js";
import type { Runner } from "./runner.js";
import { screenProgram } from "./screen.js";
import { readInterface } from "./signature.js";
import { Transfer } from "./transfer.js";

/** From StableHLO, or from an executable that has been serialized. */
export async function loadModel(runner: Runner, compiler: Compiler, source: ModelSource): Promise<LoadedModel<Cell>> {
  const { first: device, devices, plugin, isPartitioned } = runner.group;
  let program: Program | undefined;
  try {
    const bytes = "path" in source ? await readFile(source.path) : source.bytes;
    if (source.format === "stablehlo") screenProgram(bytes, devices.length);
    program = new Program(plugin, () =>
      source.format === "stablehlo"
        ? compiler.compile(bytes, isPartitioned ? partitioningOf(bytes) : undefined)
        : restore(device, compiler, bytes),
    );
    await runLater(program.prepare());
    const made = await runLater(
      withExecutable(plugin, program.loaded, (executable) => readInterface(plugin, executable, isPartitioned)),
    );
    program.shardings = made.shardings;
    const inputs = made.inputs.map((shard, index) => wholeOf(shard, made.shardings?.inputs[index]));
    const outputs = made.outputs.map((shard, index) => wholeOf(shard, made.shardings?.outputs[index]));
    const transfersOf = (wholes: ValueInfo[], shards: ValueInfo[], layouts: MemoryLayout[]) =>
      wholes.map((whole, index) =>
        transferOf(device, whole, shards[index] as ValueInfo, layouts[index] as MemoryLayout),
      );
    const ports = {
      inputs: transfersOf(inputs, made.inputs, made.inputLayouts),
      outputs: transfersOf(outputs, made.outputs, made.outputLayouts),
    };
    return Object.assign(new PjrtExecutable(runner, program, ports), { inputs, outputs });
  } catch (error) {
    program?.uses.release();
    throw refusal(source.name, error);
  }
}

/** An export has its shardings in the notation of Shardy, or in that of GSPMD. */
function partitioningOf(code: Uint8Array): Partitioning {
  const bytes = Buffer.from(code.buffer, code.byteOffset, code.length);
  if (["sdy.mesh", "sdy.sharding", "\0sdy\0"].some((mark) => bytes.includes(mark))) return { usesShardy: true };
  // Given the choice, GSPMD would also split an output that the export has asked to have replicated.
  return { freeOutputs: [!bytes.includes("replicate")] };
}

function* restore({ client, kind }: PjrtDevice, compiler: Compiler, bytes: Uint8Array): Steps<Pointer> {
  const bare = { platform: client.platform, device: kind, executable: bytes };
  return yield* compiler.restore(isProgramFile(bytes) ? yield* parseProgramFile(bytes) : bare);
}

/** JAX splits inputs and outputs only evenly. */
function wholeOf(shard: ValueInfo, sharding: Sharding | undefined): ValueInfo {
  return { ...shard, shape: shard.shape.map((size, axis) => size * (sharding?.parts[axis] ?? 1)) };
}

/** Only a layout that the program has chosen is spelled out. The device's default is left to the plugin. */
function transferOf(
  device: PjrtDevice,
  { name, dtype, shape }: ValueInfo,
  shard: ValueInfo,
  layout: MemoryLayout,
): Transfer {
  const spec = specOf(dtype, shape);
  if (spec.size === 0 || isDeepStrictEqual(layout, device.defaultLayout(specOf(dtype, shard.shape))))
    return Transfer.of(spec);
  if (layout.tiles.length > 0 && (device.client.isHost || device.plugin.isForGpus)) {
    const message = `${name} has a tiled layout, which ${device.kind} does not use`;
    throw new ChipmuxError("UNSUPPORTED", message, "Export it without the tiling, which is meant for a TPU.");
  }
  return new Transfer(spec, layout);
}
