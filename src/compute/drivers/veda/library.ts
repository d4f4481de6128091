import { ChipmuxError, messageOf } from "../../../common/errors.js";
import type { Environment } from "../../../host/host.js";
import { koffi, libc, loadForGood, loadLibrary, type NativeFunction, openForGood } from "../../../host/native.js";
import { TENSOR_FUNCTIONS, TYPES, VEDA_FUNCTIONS } from "./abi.js";
import { fixFor, locateVeda, VEDA_LIBRARIES, type VedaLibrary } from "./locate.js";

const RTLD_NOLOAD = 4;

export type Veda = Record<keyof typeof VEDA_FUNCTIONS | keyof typeof TENSOR_FUNCTIONS, NativeFunction>;

/** Loads NEC's libraries, each before those that need it, unless the process has them already. It starts nothing. */
export function loadVeda(id: string, env: Environment): Veda {
  const lastError = libc("const char *dlerror()");
  const names = Object.keys(VEDA_LIBRARIES) as VedaLibrary[];
  const isLoaded = (name: string) => openForGood(name, RTLD_NOLOAD);
  const paths = isLoaded("libveda-tensors.so.0") ? {} : locateVeda(env);
  const failures = names.flatMap((name) =>
    isLoaded(name) || openForGood(paths[name] ?? name) ? [] : [{ name, reason: lastError() }],
  );
  // A build of VEDA need not use each of them.
  if (!failures.some(({ name }) => name === names.at(-1))) return bindVeda();

  const [first] = failures as [(typeof failures)[number]];
  const missing = failures.flatMap(({ name }) => (paths[name] ? [] : name));
  const reason = paths[first.name] ? first.reason : `${missing.join(", ")} could not be found`;
  const fixes = new Map([first.name, ...missing].map((name) => [VEDA_LIBRARIES[name], fixFor(name)]));
  throw new ChipmuxError("NO_DRIVER", `${id} needs NEC's VEDA, but ${reason}`, [...fixes.values()].join(" "));
}

/** For any thread, once the libraries are loaded. */
export function bindVeda(): Veda {
  const bind = (library: VedaLibrary, functions: Record<string, string>) =>
    Object.entries(functions).map(([name, parameters]) => [
      name,
      loadLibrary(library).bind(`int ${name}(${parameters.split(", ").flatMap(wordsOf)})`),
    ]);
  try {
    return Object.fromEntries([
      ...bind("libveda.so.2", VEDA_FUNCTIONS),
      ...bind("libveda-tensors.so.0", TENSOR_FUNCTIONS),
    ]);
  } catch (cause) {
    const fix = "Use VEDA 2.3 and veda-tensors 0.1.9 or later: pip install -U veda-tensors";
    throw new ChipmuxError("NO_DRIVER", `NEC's libraries are too old: ${messageOf(cause)}`, fix, { cause });
  }
}

export function addressInVeda(name: keyof Veda): bigint {
  return loadForGood(name in VEDA_FUNCTIONS ? "libveda.so.2" : "libveda-tensors.so.0", name);
}

function wordsOf(type: string): string[] {
  return TYPES[type] ?? [type.endsWith("*") && type !== "const char *" ? "void *" : type];
}

/** The string that a function points its last parameter at. */
export function textFrom(give: (pointer: BigUint64Array) => number): string {
  const pointer = new BigUint64Array(1);
  return give(pointer) === 0 ? koffi().decode(pointer, "const char *") : "unknown";
}

/** Such as `VEDA_ERROR_OUT_OF_BOUNDS`. */
export function nameOfResult(veda: Veda, result: number): string {
  return textFrom((name) => veda.vedaGetErrorName(result, name));
}
