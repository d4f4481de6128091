import { readdirSync, readFileSync, realpathSync, statSync } from "node:fs";
import { join } from "node:path";
import { groupBy } from "../../common/collections.js";
import { orUndefined } from "../../common/errors.js";
import { normalizeName, parseRequirement } from "../../common/requirement.js";
import type { PythonPackage } from "../../vendors/checkup.js";

const METADATA_FOLDER = /^(.+?)(?:-(\d[^-]*).*)?\.(?:dist|egg)-info$/;
/** A line of `RECORD` for a shared library that was not empty when it was installed. */
const LIBRARY_RECORD = /^([^,\n]+\.so(?:\.\d+)*),[^,\n]*,(?!0\r?$)/gm;

/** `entry` is its name in `folder`, from which the other two are taken. */
type MetadataFolder = Record<"folder" | "entry" | "name" | "version", string>;

export const readIfThere = (path: string) => orUndefined(() => readFileSync(path, "utf8"));

export function isRealFile(path: string): boolean {
  const stats = orUndefined(() => statSync(path));
  return stats?.isFile() === true && stats.size > 0;
}

/**
 * Lists the folders, and reads a package's metadata only when it is asked for.
 * @returns A function that gives every copy of a package, in the order of the folders.
 */
export function indexPackages(folders: readonly string[]): (name: string) => PythonPackage[] {
  // lib64 is usually a link to lib.
  const distinct = groupBy(folders, (folder) => orUndefined(() => realpathSync.native(folder)));
  const entries = [...distinct.values()].flatMap(([folder = ""]) =>
    (orUndefined(() => readdirSync(folder)) ?? []).flatMap((entry) => {
      const [, name, version = ""] = entry.match(METADATA_FOLDER) ?? [];
      return name === undefined ? [] : { name: normalizeName(name), version, folder, entry };
    }),
  );
  const byName = groupBy(entries, ({ name }) => name);
  const cache = new Map<string, PythonPackage[]>();
  return (name) => {
    const copies = cache.get(name) ?? (byName.get(name) ?? []).map(readPackage);
    cache.set(name, copies);
    return copies;
  };
}

function readPackage({ name, version, folder, entry }: MetadataFolder): PythonPackage {
  const metadata = readIfThere(join(folder, entry, entry.endsWith(".egg-info") ? "PKG-INFO" : "METADATA")) ?? "";
  // A description follows the first blank line, and may quote headers.
  const [headers = ""] = metadata.split(/\r?\n\r?\n/, 1);
  const fields = (key: string) =>
    [...headers.matchAll(new RegExp(`^${key}:(.*)$`, "gim"))].map(([, value = ""]) => value.trim());
  return {
    name,
    version: fields("Version")[0] ?? version,
    folder,
    requires: fields("Requires-Dist").flatMap((line) => parseRequirement(line) ?? []),
    requiresPython: fields("Requires-Python")[0],
    lostLibraries: () =>
      [...(readIfThere(join(folder, entry, "RECORD")) ?? "").matchAll(LIBRARY_RECORD)]
        .map(([, path = ""]) => join(folder, path))
        .filter((path) => !isRealFile(path)),
  };
}
