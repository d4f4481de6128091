export interface Mount {
  /** `MAJOR:MINOR`. */
  deviceNumber: string;
  /** The folder of the file system that is mounted. Any but `/` makes it a bind mount. */
  root: string;
  path: string;
  type: string;
  source: string;
  /** Those of the mount, and then those of its file system. */
  options: string[];
  isReadOnly: boolean;
}

/** The kernel and fstab both write a space as `\040`. */
export const unescapeOctal = (field: string) =>
  field.replace(/\\([0-7]{3})/g, (_, code) => String.fromCharCode(Number.parseInt(code, 8)));

/** The mounts that can be seen: of two at one path, the later. See proc_pid_mountinfo(5). */
export function parseMountInfo(text: string): Mount[] {
  const mounts = text.split("\n").flatMap((line): Mount | [] => {
    const [own = "", shared = ""] = line.split(" - ");
    const [, , deviceNumber = "", root = "", path, ownOptions] = own.split(" ").map(unescapeOctal);
    const [type, source = "", sharedOptions] = shared.split(" ").map(unescapeOctal);
    const options = `${ownOptions},${sharedOptions}`.split(",");
    return path && type ? { deviceNumber, root, path, type, source, options, isReadOnly: options.includes("ro") } : [];
  });
  return [...new Map(mounts.map((mount) => [mount.path, mount])).values()];
}
