import { type Mount, unescapeOctal } from "../../common/mount-info.js";
import { shellQuote } from "../../common/text.js";
import { type Finding, pass, warn } from "../../vendors/checkup.js";
import { combine } from "../combine.js";
import { stableName } from "./disks.js";
import { isDataMount, isRemote } from "./mounts.js";
import type { Storage } from "./storage.js";

const UNITS = "/etc/systemd/system";

export interface FstabEntry {
  source: string;
  path: string;
  options: string[];
}

export function parseFstab(text: string): FstabEntry[] {
  return text.split("\n").flatMap((line) => {
    const [source = "#", path, , options = ""] = line.trim().split(/\s+/).map(unescapeOctal);
    return source.startsWith("#") || !path
      ? []
      : { source, path: path.replace(/(.)\/+$/, "$1"), options: options.split(",") };
  });
}

export function judgeFstab(storage: Storage): Finding | undefined {
  const { machine, mounts, fstab } = storage;
  const units = machine.list(UNITS).filter((name) => name.endsWith(".mount"));
  const inUnits = units.map((name) => machine.read(`${UNITS}/${name}`)?.match(/^Where *= *(.*)$/m)?.[1]);
  const data = mounts.filter((mount) => isDataMount(mount) && !inUnits.includes(mount.path));
  const problems = data.flatMap((mount) => {
    const { path } = mount;
    const entry = fstab.find((candidate) => candidate.path === path);
    const line = fstabLine(storage, mount);
    const replace = `Make its line in /etc/fstab read: ${line}`;
    if (!entry)
      return warn(
        `${path} is not in /etc/fstab, so it will be gone after a restart`,
        `printf '%s\\n' ${shellQuote(line)} | sudo tee -a /etc/fstab`,
      );
    if (isRemote(mount)) return [];
    if (/^\/dev\/(sd|vd|nvme)/.test(entry.source))
      return warn(`/etc/fstab calls the disk of ${path} ${entry.source}, a name that can change at a restart`, replace);
    return entry.options.includes("nofail")
      ? []
      : warn(`The line for ${path} in /etc/fstab lacks nofail, so the VM will not boot without that disk`, replace);
  });
  return combine(problems, data.length > 0 ? pass("Every data mount will come back after a restart") : undefined);
}

function fstabLine({ machine }: Storage, mount: Mount): string {
  const { source, path, type, isReadOnly } = mount;
  const name = source.replace("/dev/", "");
  const uuid = machine.list("/dev/disk/by-uuid").find((id) => machine.linkName(`/dev/disk/by-uuid/${id}`) === name);
  const stable = isRemote(mount) ? source : uuid ? `UUID=${uuid}` : stableName(machine, name);
  const options = [isReadOnly ? "ro" : "defaults", ...(isRemote(mount) ? ["_netdev"] : []), "nofail"].join(",");
  const field = (text: string) =>
    text.replace(/[\s\\]/g, (blank) => `\\${blank.charCodeAt(0).toString(8).padStart(3, "0")}`);
  return `${field(stable)} ${field(path)} ${type.replace("fuse.gcsfuse", "gcsfuse")} ${options} 0 0`;
}
