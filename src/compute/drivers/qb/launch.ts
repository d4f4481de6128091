import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { range } from "../../../common/collections.js";
import { ChipmuxError, errnoOf } from "../../../common/errors.js";
import { plural } from "../../../common/text.js";
import type { LoadedModel, ModelSource } from "../../driver.js";
import type { NpuOptions } from "../../npu-options.js";
import { request } from "./bridge.js";
import type { QbDevice } from "./device.js";
import { type Launched, QbModel } from "./model.js";

export async function launchModel(device: QbDevice, source: ModelSource, options: NpuOptions): Promise<LoadedModel> {
  const { coreMode = "auto", cores = range(device.cores), clusters = [0, 1] } = options;
  if (cores.some((core) => core >= device.cores) || (!device.isAries && !["auto", "single"].includes(coreMode))) {
    const message = `${device.id} has ${plural(device.cores, "core")}, too few for that core mode or those cores`;
    throw new ChipmuxError("UNSUPPORTED", message, "Leave out coreMode and cores.");
  }
  const action = `launch ${source.name} on ${device.id}`;
  const launched = await withFile(source, (path) =>
    device.threads.call<Launched>(request(action, "launch", device.handle, path, coreMode, cores, clusters)),
  );
  return new QbModel(device, source.name, launched, options);
}

/** The runtime reads a model only from a file. */
async function withFile<T>(source: ModelSource, use: (path: string) => Promise<T>): Promise<T> {
  if ("path" in source) return use(source.path);
  const refuse = (cause: unknown): never => {
    const message = `cannot write ${source.name} to ${tmpdir()} (${errnoOf(cause)})`;
    throw new ChipmuxError("BAD_FILE", message, "Load it from a file, or set TMPDIR to a folder with room.", { cause });
  };
  const folder = await mkdtemp(join(tmpdir(), "chipmux-")).catch(refuse);
  try {
    const path = join(folder, "model.mxq");
    await writeFile(path, source.bytes).catch(refuse);
    return await use(path);
  } finally {
    await rm(folder, { recursive: true });
  }
}
