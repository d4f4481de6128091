import { chmodSync, mkdirSync, readdirSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { resolve } from "node:path";
import { ChipmuxError, errnoOf, orUndefined } from "../../common/errors.js";
import type { CdiSpec } from "./cdi.js";

/** In JSON or YAML. */
const DECLARED_KIND = /\bkind["']?\s*:\s*["']?([\w./-]+)/;

/** Writes one file for each spec, or none if one would clash with a file that is there. Returns their paths. */
export function writeSpecs(folder: string, specs: readonly CdiSpec[]): string[] {
  const files = specs.map((spec) => ({ spec, path: resolve(folder, `${spec.kind.replace("/", "-")}.json`) }));
  try {
    mkdirSync(folder, { recursive: true });
    for (const { spec, path } of files) refuseClash(folder, spec.kind, path);
    for (const { spec, path } of files) writeAtomically(path, `${JSON.stringify(spec, null, 2)}\n`);
  } catch (cause) {
    if (cause instanceof ChipmuxError) throw cause;
    const fix = "Engines read /var/run/cdi and /etc/cdi, which only root can write.";
    throw new ChipmuxError("BAD_FILE", `cannot write in ${folder} (${errnoOf(cause)})`, fix, { cause });
  }
  return files.map(({ path }) => path);
}

/** Removes our files for all other kinds, whose nodes may now be gone or be another device's. */
export function removeOtherSpecs(folder: string, kept: readonly string[]): void {
  for (const name of readdirSync(folder).filter((file) => /^chipmux\.dev-[\w-]+\.json$/.test(file)))
    if (!kept.includes(resolve(folder, name))) rmSync(resolve(folder, name));
}

/** An engine drops a name that two files of one folder define, and does not say why. */
function refuseClash(folder: string, kind: string, ownPath: string): void {
  for (const name of readdirSync(folder).filter((file) => /\.(json|yaml)$/.test(file))) {
    const path = resolve(folder, name);
    const declared = orUndefined(() => readFileSync(path, "utf8"))?.match(DECLARED_KIND)?.[1];
    // Our own file may have only this kind, and no other file may have it.
    const clashes = path === ownPath ? declared !== kind : declared === kind;
    if (declared === undefined || !clashes) continue;
    throw new ChipmuxError(
      "BAD_FILE",
      `${path} already defines ${declared}`,
      "Move it away, or choose another folder.",
    );
  }
}

/** Engines watch the folder, but ignore this suffix. Rootless ones must be able to read the result. */
function writeAtomically(path: string, text: string): void {
  const partial = `${path}.${process.pid}.partial`;
  try {
    writeFileSync(partial, text, { flag: "wx" });
    chmodSync(partial, 0o644);
    renameSync(partial, path);
  } finally {
    rmSync(partial, { force: true });
  }
}
