import { ChipmuxError } from "../../common/errors.js";
import type { Environment } from "../../host/host.js";

/** A vendor's runtime would pass over a simulated device, and take a real one with no lease. */
export function refuseIfSimulated(id: string, { CHIPMUX_ROOT }: Environment): void {
  if (!CHIPMUX_ROOT || CHIPMUX_ROOT === "/") return;
  const fix = "Use cpu:0, or pjrt:0 with XLA's CPU plugin.";
  throw new ChipmuxError("DEVICE_UNUSABLE", `${id} is simulated, so nothing computes on it`, fix);
}
