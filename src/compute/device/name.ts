import { ChipmuxError } from "../../common/errors.js";
import { kindOf, parseDeviceIds } from "../../inventory/discovery.js";
import { describe } from "../array/describe.js";
import { HOST_DEVICE } from "../drivers/host-device.js";

/** An id such as `tpu:0`, or a number that counts this process's accelerators. */
export type DeviceName = string | number;

const HOST_KIND = kindOf(HOST_DEVICE);

/** Reads what a caller has passed to `new Accelerator`. */
export function parseDeviceName(given: unknown): DeviceName {
  const name = typeof given === "string" && /^\s*\d+\s*$/.test(given) ? Number(given) : given;
  if (Number.isSafeInteger(name) && (name as number) >= 0) return name as number;
  const [id, ...others] = typeof name === "string" ? idsIn(name) : [];
  if (!id || others.length > 0) {
    const message = `expected one device, as an id or a number from 0, but got ${describe(given)}`;
    const fix = `Give an id such as "${HOST_DEVICE}"; \`chipmux ls\` lists the others.`;
    throw new ChipmuxError("NO_SUCH_DEVICE", message, fix);
  }
  if (id === HOST_DEVICE || kindOf(id) !== HOST_KIND) return id;
  const fix = `Open ${HOST_DEVICE}, which means every core that this process may use.`;
  throw new ChipmuxError("NO_SUCH_DEVICE", `${id} cannot be opened by itself`, fix);
}

/** The host's kind alone stands for its one device. */
function idsIn(text: string): string[] {
  return text.trim().toLowerCase() === HOST_KIND ? [HOST_DEVICE] : parseDeviceIds([text]);
}
