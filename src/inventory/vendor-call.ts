import type * as v from "valibot";
import { withinTime } from "../common/async.js";
import { ChipmuxError, isShortage, messageOf, toChipmuxError } from "../common/errors.js";
import { validate } from "../common/validate.js";
import type { Host } from "../host/host.js";
import { BUILT_IN_VENDORS } from "../vendors/built-in.js";
import type { Vendor } from "../vendors/vendor.js";

export const DEFAULT_TIMEOUT_MS = 3000;

/** Runs one of a vendor's functions within its time limit, and checks what comes back. */
export async function callVendor<T>(
  vendor: Vendor,
  doing: string,
  schema: v.GenericSchema,
  call: () => T | Promise<T>,
): Promise<T> {
  const timeoutMs = vendor.timeoutMs ?? DEFAULT_TIMEOUT_MS;
  try {
    const builtIn = BUILT_IN_VENDORS.includes(vendor);
    const result = await withinTime(builtIn ? call() : interruptibly(call, timeoutMs), timeoutMs);
    validate(schema, result);
    return result;
  } catch (error) {
    if (error instanceof ChipmuxError || isShortage(error)) throw toChipmuxError(error);
    const message = `${vendor.kind}: ${doing} failed: ${messageOf(error)}`;
    const fix = "Check that kind's driver, or its entry in CHIPMUX_PLUGINS.";
    throw new ChipmuxError("VENDOR_FAILED", message, fix, { cause: error });
  }
}

/** Turns a vendor's failure into a warning, so that it costs only that vendor's part of the answer. */
export function orWarning<T>(host: Host, result: Promise<T>): Promise<T | undefined> {
  return result.catch((error) => void host.warn(messageOf(error)));
}

/** No timer fires while a plugin spins, but V8's watchdog thread can still stop it. */
function interruptibly<T>(call: () => T, timeout: number): T {
  return process.getBuiltinModule("node:vm").runInNewContext("call()", { call }, { timeout });
}
