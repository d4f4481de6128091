import { ChipmuxError } from "../../../common/errors.js";
import type { Environment } from "../../../host/host.js";
import { type AcceleratorType, parseAcceleratorType } from "../../../vendors/tpu/accelerator-type.js";
import { runLater, type Steps } from "../../async/steps.js";
import type { Target } from "../../driver.js";
import { encodeOptions, type NamedValues } from "./api/named-values.js";
import { Plugin } from "./api/plugin.js";
import { type Pointer, sized } from "./api/struct.js";
import { type DeviceInfo, describeDevice } from "./client.js";
import { compilation, compileOptions, refusal, serialize } from "./compiler.js";
import { withLibtpuEnvironment } from "./libtpu.js";
import { LIBTPU, locatePlugin } from "./locate.js";
import { formatProgramFile } from "./program-file.js";
import { screenProgram } from "./screen.js";
import { readSignature, type Signature } from "./signature.js";

/** With these, libtpu asks no metadata server, takes no lock and writes no log. The type is any valid one. */
const OFFLINE = {
  TPU_SKIP_MDS_QUERY: "1",
  TPU_ACCELERATOR_TYPE: "v4-8",
  TPU_WORKER_ID: "0",
  TPU_WORKER_HOSTNAMES: "localhost",
  TPU_LOG_DIR: "disabled",
  ALLOW_MULTIPLE_LIBTPU_LOAD: "1",
};

const HOST_BOUNDS: Record<number, number[]> = { 1: [1, 1, 1], 8: [2, 4, 1] };
/** Their hosts show a chip's two cores as one device, which a topology does only when told. */
const MEGACORE = ["v4", "v5p"];

interface MemoryUse {
  codeBytes: number;
  argumentBytes: number;
  outputBytes: number;
  temporaryBytes: number;
  /** The most data that is in use at any moment. The code comes on top. */
  peakBytes: number;
}

interface CompiledAhead extends Signature {
  memory: MemoryUse;
  /** What `Model.load` takes on such a TPU. */
  file: Uint8Array;
}

export interface Assessment extends Partial<CompiledAhead> {
  type: string;
  /** Such as `TPU v6 lite`. */
  device: string;
  /** What a program may use of one device's memory. */
  limitBytes: number;
  fits: boolean;
  /** The compiler's own figures, if it has refused the program for its size. */
  reason?: string;
}

/** Compiles StableHLO for a type of TPU, to learn whether it fits. It takes no chip, lease or lock. */
export async function assessProgram(
  name: string,
  code: Uint8Array,
  typeName: string,
  { env, plugin }: Omit<Target, "id">,
): Promise<Assessment> {
  const type = parseAcceleratorType(typeName);
  using topology = new Topology(type, env, plugin);
  const { kind, attributes } = topology.devices[0] as DeviceInfo;
  const facts = { type: type.type, device: kind, limitBytes: Number(attributes.device_memory_bytes_limit) };
  try {
    screenProgram(code);
    const compiled = await runLater(topology.compile(code));
    return { ...facts, fits: compiled.memory.peakBytes + compiled.memory.codeBytes <= facts.limitBytes, ...compiled };
  } catch (error) {
    if (error instanceof ChipmuxError && error.code === "OUT_OF_MEMORY")
      return { ...facts, fits: false, reason: error.message };
    throw refusal(name, error);
  }
}

/** libtpu's description of a slice, which it can compile for with no TPU present. */
export class Topology implements Disposable {
  readonly devices: DeviceInfo[];
  readonly #plugin: Plugin;
  readonly #handle: Pointer;

  constructor({ generation, topology, chipsPerHost }: AcceleratorType, env: Environment, libtpu?: string) {
    const path = locatePlugin(LIBTPU, env, libtpu);
    const options: NamedValues = {};
    if (HOST_BOUNDS[chipsPerHost]) options.chips_per_host_bounds = HOST_BOUNDS[chipsPerHost];
    if (MEGACORE.includes(generation.name)) options.chip_config_name = "megacore";
    const name = `${generation.name}:${topology.join("x")}`;
    [this.#plugin, this.#handle] = withLibtpuEnvironment(OFFLINE, () => {
      const plugin = Plugin.start(path);
      try {
        const made = plugin.call("TopologyDescription_Create", {
          ...sized("topology_name", name),
          ...encodeOptions(options),
        });
        return [plugin, made.pointer("topology")];
      } catch (cause) {
        const message = `${path} cannot compile for ${name}: ${(cause as Error).message}`;
        throw new ChipmuxError("NO_DRIVER", message, "Use a current libtpu: pip install -U libtpu", { cause });
      }
    });
    const descriptions = this.#plugin
      .call("TopologyDescription_GetDeviceDescriptions", { topology: this.#handle })
      .list("descriptions", "num_descriptions");
    this.devices = descriptions.map((description) => describeDevice(this.#plugin, description));
  }

  /** For one of its devices. Throws `OUT_OF_MEMORY` if the program does not fit. */
  *compile(code: Uint8Array): Steps<CompiledAhead> {
    const plugin = this.#plugin;
    const made = yield* plugin.slowCall("Compile", {
      topology: this.#handle,
      ...compilation(code, compileOptions("tpu")),
    });
    const executable = made.pointer("executable");
    try {
      const stats = plugin.call("Executable_GetCompiledMemoryStats", { executable });
      const memory = {
        codeBytes: stats.number("generated_code_size_in_bytes"),
        argumentBytes: stats.number("argument_size_in_bytes"),
        outputBytes: stats.number("output_size_in_bytes"),
        temporaryBytes: stats.number("temp_size_in_bytes"),
        peakBytes: stats.number("peak_memory_in_bytes"),
      };
      const device = (this.devices[0] as DeviceInfo).kind;
      const file = yield* formatProgramFile({
        platform: "tpu",
        device,
        executable: yield* serialize(plugin, executable),
      });
      return { ...(yield* readSignature(plugin, executable)), memory, file };
    } finally {
      plugin.call("Executable_Destroy", { executable });
    }
  }

  [Symbol.dispose](): void {
    this.#plugin.call("TopologyDescription_Destroy", { topology: this.#handle });
  }
}
