import { isMainThread } from "node:worker_threads";
import { range } from "../../../common/collections.js";
import { ChipmuxError, orUndefined } from "../../../common/errors.js";
import { addressInProcess, duplicate, getenv, koffi, libc, loadLibrary, setenv } from "../../../host/native.js";
import { SET_LOG_LEVEL, VEDA_ERROR } from "./abi.js";
import { nameOfResult, type Veda } from "./library.js";

// What VEDA does once for the whole process: its start, its end, its list of cards and its log.

/** A lease takes their place. `_VENODELIST` is a scheduler's or an enclosing lease's, and still counts. */
const OVERRIDDEN_VARIABLES = ["VEDA_VISIBLE_DEVICES", "VE_NODE_NUMBER"];
const BELOW_EVERY_LOG_LEVEL = 0;

/**
 * Starts VEDA, unless somebody in this process has. Ending it is then left to them.
 * @param beforeExit Must stop every thread that uses it.
 */
export function startVeda(veda: Veda, id: string, beforeExit: () => void): void {
  keepLogOffStdout();
  const result = withoutVariables(OVERRIDDEN_VARIABLES, () => veda.vedaInit(0));
  if (result === VEDA_ERROR.ALREADY_INITIALIZED) return;
  if (result !== 0) {
    const hint =
      result === VEDA_ERROR.UNKNOWN_VEDA_ARCHITECTURE
        ? "If the card's driver is older than VEDA, set VEDA_ARCH=1. "
        : "";
    const fix = `${hint}VEDA must see the card in /dev and /sys/class/ve, and through udev.`;
    throw new ChipmuxError("DEVICE_UNUSABLE", `${id}: VEDA could not start (${nameOfResult(veda, result)})`, fix);
  }
  // When a worker ends, other threads may go on using it.
  if (!isMainThread) return;
  process.once("exit", () => {
    beforeExit();
    // A worker's card may be in the middle of an operator, and VEDA aborts if it is ended under one.
    if (!range(deviceCount(veda)).some((ordinal) => isInUse(veda, ordinal))) veda.vedaExit();
  });
}

/** Whether some thread of this process has the card's context. */
export function isInUse(veda: Veda, ordinal: number): boolean {
  const [flags, isActive] = [new Uint32Array(1), new Int32Array(1)];
  veda.vedaDevicePrimaryCtxGetState(ordinal, flags, isActive);
  return isActive[0] !== 0;
}

/** A start that has failed halfway passes for a finished one, with no devices. */
function deviceCount(veda: Veda): number {
  const answer = new Int32Array(1);
  return veda.vedaDeviceGetCount(answer) === 0 ? (answer[0] as number) : 0;
}

/** VEDA's number for `/dev/ve<minor>`. A partitioned card has two, of which this is the first. */
export function ordinalOf(veda: Veda, id: string, minor: number): number {
  const answer = new Int32Array(1);
  const count = deviceCount(veda);
  const ordinal = range(count).find((each) => veda.vedaDeviceGetPhysicalId(answer, each) === 0 && answer[0] === minor);
  if (ordinal !== undefined) return ordinal;
  const settings = ["_VENODELIST", ...OVERRIDDEN_VARIABLES].filter((name) => getenv(name) !== null);
  const fix =
    settings.length > 0
      ? `Check ${settings.map((name) => `${name}="${getenv(name)}"`).join(" and ")}, which VEDA reads as it starts.`
      : "VEDA must see the card in /dev and /sys/class/ve, and through udev.";
  throw new ChipmuxError("DEVICE_UNUSABLE", `${id} is not among the ${count} devices that VEDA has found`, fix);
}

/** The process that VEDA starts on a card inherits our descriptors, and prints on the first. */
export function withStdoutOnStderr<T>(startProcess: () => T): T {
  // Only the main thread writes to stdout, so only it can borrow the descriptor safely.
  if (!isMainThread) return startProcess();
  const dup2 = libc("int dup2(int from, int to)");
  const stdout = duplicate(1);
  dup2(2, 1);
  try {
    return startProcess();
  } finally {
    dup2(stdout, 1);
    libc("int close(int fd)")(stdout);
  }
}

/** Its logger knows only C's `stdout`. It is silenced, unless a log is asked for: then that stream becomes `stderr`. */
function keepLogOffStdout(): void {
  if (getenv("TUNGL_LOG"))
    koffi().encode(addressInProcess("stdout"), "void *", koffi().decode(addressInProcess("stderr"), "void *"));
  else orUndefined(() => loadLibrary("libtungl.so.0").bind(SET_LOG_LEVEL)(BELOW_EVERY_LOG_LEVEL));
}

function withoutVariables<T>(names: readonly string[], action: () => T): T {
  const saved = names.map((name) => [name, getenv(name)]).filter((pair): pair is [string, string] => pair[1] !== null);
  for (const [name] of saved) libc("int unsetenv(const char *name)")(name);
  const result = action();
  for (const [name, value] of saved) setenv(name, value);
  return result;
}
