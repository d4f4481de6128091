import { readFile } from "node:fs/promises";
import { isDeepStrictEqual } from "node:util";
import { ChipmuxError } from "../../../common/errors.js";
import { newArray } from "../../array/memory.js";
import { specOf } from "../../array/shape.js";
import type { HostArray, ModelValue, ValueInfo } from "../../array/values.js";
import { runLater, runNow, type Steps } from "../../async/steps.js";
import type { Binding, ModelSource, PinnedArgument, Program } from "../../driver.js";
import type { Field, Pointer } from "./abi.js";
import { HOST_USE, type PjrtDevice, Transfer } from "./client.js";
import { type Compiler, refusal, withExecutable } from "./compiler.js";
import { Launch } from "./launch.js";
import type { Layout } from "./layout.js";
import { isProgramFile, parseProgramFile } from "./program-file.js";
import { screenProgram } from "./screen.js";
import { type Interface, readInterface } from "./signature.js";

export async function loadProgram(device: PjrtDevice, compiler: Compiler, source: ModelSource): Promise<Program> {
  const { plugin, client, kind } = device;
  let loaded: Pointer | undefined;
  try {
    const bytes = "path" in source ? await readFile(source.path) : source.bytes;
    if (source.format === "stablehlo") {
      screenProgram(bytes);
      loaded = await runLater(compiler.compile(bytes));
    } else {
      const bare = { platform: client.platform, device: kind, executable: bytes };
      loaded = await runLater(compiler.restore(isProgramFile(bytes) ? await runLater(parseProgramFile(bytes)) : bare));
    }
    const signature = await runLater(withExecutable(plugin, loaded, (executable) => readInterface(plugin, executable)));
    return new PjrtProgram(device, loaded, signature);
  } catch (error) {
    if (loaded) plugin.call("LoadedExecutable_Destroy", loaded);
    throw refusal(source.name, error);
  }
}

/** Only a layout that the program has chosen is spelled out. The device's default is left to the plugin. */
function transferOf(device: PjrtDevice, { name, dtype, shape }: ValueInfo, layout: Layout): Transfer {
  const spec = specOf(dtype, shape);
  if (spec.size === 0 || isDeepStrictEqual(layout, device.defaultLayout(spec))) return new Transfer(spec);
  if (layout.tiles.length > 0 && (device.isHost || device.plugin.isForGpus)) {
    const message = `${name} has a tiled layout, which ${device.kind} does not use`;
    throw new ChipmuxError("UNSUPPORTED", message, "Export it without the tiling, which is meant for a TPU.");
  }
  return new Transfer(spec, layout);
}

/** A run cannot be stopped once it has started. */
class PjrtProgram implements Program {
  readonly inputs: ValueInfo[];
  readonly outputs: ValueInfo[];
  readonly free: () => void;
  readonly #device: PjrtDevice;
  readonly #loaded: Pointer;
  readonly #uploads: Transfer[];
  readonly #downloads: Transfer[];

  constructor(device: PjrtDevice, loaded: Pointer, { inputs, outputs, inputLayouts, outputLayouts }: Interface) {
    this.inputs = inputs;
    this.outputs = outputs;
    this.#device = device;
    this.#loaded = loaded;
    this.#uploads = inputs.map((input, index) => transferOf(device, input, inputLayouts[index] as Layout));
    this.#downloads = outputs.map((output, index) => transferOf(device, output, outputLayouts[index] as Layout));
    this.free = device.plugin.owe("LoadedExecutable_Destroy", loaded);
  }

  run(inputs: ModelValue[]): Promise<ModelValue[]> {
    return runLater(this.#runOnArrays(inputs as HostArray[]));
  }

  runSync(inputs: ModelValue[]): ModelValue[] {
    return runNow(this.#runOnArrays(inputs as HostArray[]));
  }

  bind(inputs: readonly PinnedArgument[], outputs: readonly PinnedArgument[]): Binding {
    const launch = this.#newLaunch();
    const [sources, targets] = [inputs, outputs].map((side) => side.map(({ block }) => block.address)) as [
      Pointer[],
      Pointer[],
    ];
    const hostUse = this.#device.isHost ? HOST_USE.forBufferLife : HOST_USE.untilTransferred;
    return {
      run: () => runLater(this.#execute(launch, sources, targets, hostUse)),
      runSync: () => runNow(this.#execute(launch, sources, targets, hostUse)),
      free() {},
    };
  }

  #newLaunch(): Launch {
    return new Launch(this.#device, this.#loaded, this.inputs.length, this.outputs.length);
  }

  *#runOnArrays(inputs: HostArray[]): Steps<HostArray[]> {
    const outputs = this.#downloads.map(({ spec }) => ({ data: newArray(spec), dtype: spec.dtype, shape: spec.shape }));
    const dataOf = ({ data }: HostArray) => data;
    yield* this.#execute(this.#newLaunch(), inputs.map(dataOf), outputs.map(dataOf), HOST_USE.untilTransferred);
    return outputs;
  }

  /** Whatever fails, it ends only once the plugin is done with the host's memory, and leaves no buffer or event. */
  *#execute(launch: Launch, sources: readonly Field[], targets: readonly Field[], hostUse: number): Steps<void> {
    const device = this.#device;
    const { plugin } = device;
    const { inputs, outputs } = launch;
    const waits: Steps<void>[] = [];
    const destroyers: (() => void)[] = [];
    const errors: unknown[] = [];
    try {
      for (let index = 0; index < inputs.length; index++) {
        const [buffer, event] = device.upload(this.#uploads[index] as Transfer, sources[index] as Field, hostUse);
        inputs[index] = buffer;
        destroyers.push(plugin.owe("Buffer_Destroy", buffer));
        // For memory that is shared, the event comes only when the buffer is destroyed.
        if (hostUse === HOST_USE.forBufferLife) plugin.call("Event_Destroy", event);
        else waits.push(plugin.finish(event));
      }
      yield* plugin.slowCall("LoadedExecutable_Execute", ...launch.fields);
      for (const buffer of outputs) destroyers.push(plugin.owe("Buffer_Destroy", buffer));
      for (let index = 0; index < outputs.length; index++) {
        const [buffer, transfer] = [outputs[index] as Pointer, this.#downloads[index] as Transfer];
        waits.push(
          transfer.byteLength > 0
            ? device.download(buffer, transfer, targets[index] as Field)
            : device.untilReady(buffer),
        );
      }
    } catch (error) {
      errors.push(error);
    }
    for (const wait of waits) {
      try {
        yield* wait;
      } catch (error) {
        errors.push(error);
      }
    }
    for (const destroy of destroyers) destroy();
    if (errors.length > 0) throw errors[0];
  }
}
