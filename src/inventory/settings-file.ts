import { lstatSync, readFileSync, realpathSync } from "node:fs";
import { ChipmuxError, errnoOf, messageOf } from "../common/errors.js";
import type { Machine } from "../host/machine.js";
import { withRegularFile } from "../host/regular-file.js";

/**
 * The text of one of the administrator's files, or nothing if there is none. One that cannot be read is an error,
 * because it may be there to protect a device.
 */
export function readSettingsFile(machine: Machine, hostPath: string, what: string): string {
  const path = machine.path(hostPath);
  try {
    if (!lstatSync(path, { throwIfNoEntry: false })) return "";
    return withRegularFile(realpathSync.native(path), (fd) => readFileSync(fd, "utf8"));
  } catch (error) {
    const message = `cannot read the ${what}, ${hostPath} (${errnoOf(error) ?? messageOf(error)})`;
    const fix = "Have root make it a file that everybody can read, in a folder that everybody can enter.";
    throw new ChipmuxError("BAD_FILE", message, fix, { cause: error });
  }
}
