import { ChipmuxError, messageOf } from "../../../common/errors.js";
import { discardArray, trimHeap, trimHeapAtThreadEnd } from "../../../host/free-memory.js";
import { offThread } from "../../../host/native.js";
import { atThreadEndOnceMade } from "../../../host/thread-end.js";
import type { ModelSource } from "../../driver.js";
import { badModel } from "../../onnx/errors.js";
import type { Model } from "../../onnx/schema.js";
import type { Ort, Pointer, Status } from "./api.js";
import { type GuardedModel, guardModel } from "./guard/index.js";

// The session of a user's model: its creation, and its release.

const WEIGHTS_FOLDER_SETTING = "session.model_external_initializers_file_folder_path";

export interface ModelSession {
  session: Pointer;
  externalBytes: number;
  outline: Model;
  close(): void;
}

export async function openSession(ort: Ort, source: ModelSource, threads: number | undefined): Promise<ModelSession> {
  const { api, env } = ort;
  const options = ort.get(api.CreateSessionOptions);
  trimHeapAtThreadEnd();
  const { slot: created, withdraw } = atThreadEndOnceMade(ort.addressOf("ReleaseSession"));
  const close = () => {
    withdraw();
    api.ReleaseSession(created[0]);
    trimHeap();
  };
  let guarded: GuardedModel | undefined;
  try {
    ort.check(threads ? api.SetIntraOpNumThreads(options, threads) : api.DisablePerSessionThreads(options));
    const examined = await guardModel(source).catch((error) => {
      throw badModel(`cannot load ${source.name}: ${messageOf(error)}`, error);
    });
    guarded = examined.guarded;
    if (guarded?.folder) ort.check(api.AddSessionConfigEntry(options, WEIGHTS_FOLDER_SETTING, guarded.folder));
    const model = guarded ?? source;
    const status = await ("path" in model
      ? offThread<Status>(api.CreateSession, env, model.path, options, created)
      : offThread<Status>(api.CreateSessionFromArray, env, model.bytes, model.bytes.length, options, created));
    if (status) throw refusal(source, ort.errorOf(status));
    return {
      session: created[0] as Pointer,
      externalBytes: examined.externalBytes,
      outline: examined.outline,
      close,
    };
  } catch (error) {
    close();
    throw error;
  } finally {
    api.ReleaseSessionOptions(options);
    if (guarded) discardArray(guarded.bytes);
    // Loading makes and frees several copies of the weights.
    trimHeap();
  }
}

function refusal({ name }: ModelSource, { code, message, fix, cause }: ChipmuxError): ChipmuxError {
  const text = `ONNX Runtime cannot load ${name}: ${message}`;
  return code === "UNSUPPORTED" ? new ChipmuxError(code, text, fix, { cause }) : badModel(text, cause);
}
