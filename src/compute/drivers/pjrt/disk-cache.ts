import { randomUUID } from "node:crypto";
import { mkdirSync, readdirSync, readFileSync, renameSync, rmSync, statSync, utimesSync, writeFileSync } from "node:fs";
import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { orUndefined } from "../../../common/errors.js";
import { cacheFolder } from "../../../host/cache-folder.js";
import type { Environment } from "../../../host/host.js";
import { type Steps, step } from "../../async/steps.js";

const MOST_BYTES = 2 ** 30;
const ENTRY_NAME = /^[0-9a-f]{64}\.pjrt/;

/** Compiled programs, by key. It only saves time, so one that cannot be read or written is done without. */
export class DiskCache {
  readonly #folder: string;
  /** Starts high, so that the first write looks at what earlier processes have left. */
  #writtenSincePruning = MOST_BYTES;

  constructor(env: Environment) {
    this.#folder = cacheFolder(env, "programs");
  }

  *read(key: string): Steps<Uint8Array | undefined> {
    const path = this.#pathOf(key);
    try {
      const bytes = yield* step(
        () => readFileSync(path),
        () => readFile(path),
      );
      orUndefined(() => utimesSync(path, new Date(), new Date()));
      return bytes;
    } catch {
      return undefined;
    }
  }

  *write(key: string, bytes: Uint8Array): Steps<void> {
    const partial = `${this.#pathOf(key)}.${randomUUID()}`;
    try {
      // Entries are machine code, so nobody else may write them.
      mkdirSync(this.#folder, { recursive: true, mode: 0o700 });
      this.#makeRoom(bytes.length);
      yield* step(
        () => writeFileSync(partial, bytes),
        () => writeFile(partial, bytes),
      );
      renameSync(partial, this.#pathOf(key));
    } catch {
      orUndefined(() => rmSync(partial));
    }
  }

  #pathOf(key: string): string {
    return join(this.#folder, `${key}.pjrt`);
  }

  /** Removes the entries that have gone unused the longest. */
  #makeRoom(added: number): void {
    this.#writtenSincePruning += added;
    if (this.#writtenSincePruning < MOST_BYTES / 16) return;
    this.#writtenSincePruning = 0;
    const paths = readdirSync(this.#folder)
      .filter((name) => ENTRY_NAME.test(name))
      .map((name) => join(this.#folder, name));
    const entries = paths.flatMap((path) => orUndefined(() => ({ path, stats: statSync(path) })) ?? []);
    let kept = added;
    for (const { path, stats } of entries.sort((a, b) => b.stats.mtimeMs - a.stats.mtimeMs)) {
      kept += stats.size;
      if (kept > MOST_BYTES) rmSync(path, { force: true });
    }
  }
}
