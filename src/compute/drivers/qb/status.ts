import { ChipmuxError, type ErrorCode } from "../../../common/errors.js";

/** A Python exception, with what the runtime has logged since the last one. */
export interface Failure {
  type: string;
  text: string;
  log: string;
}

const LOG_LINES_SHOWN = 3;
/** As in `E1225 19:32:20.333 25911 device.cc:239] `. */
const LOG_PREFIX = /^[A-Z]\d{4} \S+ \d+ \S+\] /;

/** The first that matches the name of a status, or else of a Python exception, counts. */
const MEANINGS: [names: RegExp, code: ErrorCode, fix: string][] = [
  [
    /^Acc_(DeviceNotFound|UnknownDevice|AmbiguousDevice)$/,
    "NO_SUCH_DEVICE",
    "See what `chipmux doctor` says. The runtime counts up from node 0 and stops at the first that does not answer.",
  ],
  [/^Driver_NotInitialized$/, "DEVICE_UNUSABLE", "Install and load mobilint-aries-driver 1.11 or later."],
  [/CoreAlreadyInUse|FailedTo(ClaimCores|LockCore)$/, "DEVICES_BUSY", "Stop the program that has those cores."],
  [/BadAlloc|FailedToAlloc|^MemoryError$/, "OUT_OF_MEMORY", "Dispose of models and pinned memory that are not needed."],
  [
    /^Model_(MXQAndModelConfigNotMatch|NoTargetCores|NoGlobalCore)/,
    "UNSUPPORTED",
    "Choose a core mode that the model was compiled for. One that was compiled for several needs it named.",
  ],
  [/^Model_IsNotSupportedHardware$/, "UNSUPPORTED", "Compile the model for this device with qb Compiler."],
  [
    /NotImplemented$|NotSupported$/,
    "UNSUPPORTED",
    "Use `infer`. Pinned memory needs a model in MXQv7 or later, with nothing offloaded to the CPU.",
  ],
  [
    /^Model_(FailedToLoadMXQ|BrokenMXQ)$/,
    "BAD_MODEL",
    "Download it again, or compile it with a qb Compiler that suits this runtime.",
  ],
  [/ShapeMismatched|BufferSizeMismatched|^ValueError$/, "SHAPE_MISMATCH", "See model.inputs and model.outputs."],
  [/DtypeMismatched/, "DTYPE_MISMATCH", "Leave out inputDType, to give the dtype that the model was compiled for."],
  [
    /NPUTimeout|WaitDone|NotAlive|TaskQueueClosed/,
    "DEVICE_LOST",
    "Dispose of the Accelerator and open it again. For a slow model, raise QBRUNTIME_NPU_TIMEOUT_MS.",
  ],
];
const OTHERWISE = ["COMPUTE_FAILED", "Run it again with QBRUNTIME_LOG_LEVEL=debug to see the runtime's log."] as const;

/** @param action What has failed, such as `open mblt:0`. */
export function errorOf({ type, text, log }: Failure, action: string): ChipmuxError {
  const status = type === "QbRuntimeError" ? text.match(/\w+/)?.[0] : undefined;
  const meaning = MEANINGS.find(([names]) => names.test(status ?? type));
  const [code, fix] = meaning ? [meaning[1], meaning[2]] : OTHERWISE;
  const logged = log.split("\n").filter(Boolean).slice(-LOG_LINES_SHOWN);
  const reason = (status ? logged.map((line) => line.replace(LOG_PREFIX, "")) : [text]).join(" ");
  const cause = Object.assign(new Error(text), { name: type, status });
  const message = `qb Runtime cannot ${action} (${status ?? type})${reason && `: ${reason}`}`;
  return new ChipmuxError(code, message, fix, { cause });
}
