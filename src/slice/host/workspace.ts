import { execFile } from "node:child_process";
import { createHash } from "node:crypto";
import * as fs from "node:fs";
import { homedir } from "node:os";
import { dirname, join } from "node:path";
import { setImmediate } from "node:timers/promises";
import { promisify } from "node:util";
import { ChipmuxError, orUndefined } from "../../common/errors.js";
import { packagePath } from "../../common/package.js";
import { cacheFolder } from "../../host/cache-folder.js";
import type { Machine } from "../../host/machine.js";
import type { Plan } from "../protocol.js";

/** The last setup is the host's and not a project's, since what it installs is there for all of them. */
const NOTES = { run: "run", files: "files", setup: "../setup" };

/**
 * Where one project's runs work on a host. It is the same folder each time, so that what the setup command or an
 * earlier attempt has left is still there. It may be used only under a lease of the host's chips.
 */
export class Workspace {
  /** The ranks' working directory. */
  readonly folder: string;
  readonly #machine: Machine;
  readonly #root: string;

  constructor(machine: Machine, { project, folder }: Plan) {
    // Not in the home folder, which hosts may share.
    const root = machine.scratchFolder(`slice/${project}`);
    if (!root) {
      const fix = "Make room in /tmp, and remove any /tmp/chipmux-UID that another user has made.";
      throw new ChipmuxError("SYSTEM_ERROR", "there is no folder to work in", fix);
    }
    this.#machine = machine;
    this.#root = root;
    this.folder = folder ? join(root, "work") : homedir();
  }

  /** Replaces the files of the last upload, and leaves all others. A retry finds them as the run has left them. */
  async receive({ id, folder }: Plan): Promise<void> {
    if (!folder || this.recall("run") === id) return;
    const archive = join(cacheFolder(this.#machine.env, "uploads"), folder.hash);
    const listing = await tar("-tzf", archive, "--quoting-style=literal");
    const names = linesOf(listing);
    this.#removeUpload(new Set(names));
    for (const name of names) this.#makeRoomFor(name, id);
    this.remember("files", listing);
    fs.mkdirSync(this.folder, { recursive: true });
    await tar("-xzf", archive, "-C", this.folder, "--no-same-owner");
    this.remember("run", id);

    // So that an uploaded module can import chipmux, though node_modules is ignored.
    const library = join(this.#root, "node_modules", "chipmux");
    fs.mkdirSync(dirname(library), { recursive: true });
    fs.rmSync(library, { force: true });
    fs.symlinkSync(packagePath(), library);
  }

  /** It changes when anything that was uploaded does. */
  async hashUpload(): Promise<string> {
    const hash = createHash("sha256");
    for (const path of linesOf(this.recall("files")).map((name) => this.#pathOf(name))) {
      const stats = orUndefined(() => fs.lstatSync(path));
      hash.update(`${stats?.mode}\0`);
      if (stats?.isSymbolicLink()) hash.update(fs.readlinkSync(path));
      if (stats?.isFile()) hash.update(orUndefined(() => fs.readFileSync(path)) ?? "");
      // The driver's pings must still be heard.
      await setImmediate();
    }
    return hash.digest("hex");
  }

  recall(note: keyof typeof NOTES): string | undefined {
    return orUndefined(() => fs.readFileSync(join(this.#root, NOTES[note]), "utf8"));
  }

  remember(note: keyof typeof NOTES, value: string): void {
    fs.writeFileSync(join(this.#root, NOTES[note]), value);
  }

  #removeUpload(next: ReadonlySet<string>): void {
    const names = linesOf(this.recall("files"));
    // Folders are listed first, so a link that has taken the place of one is gone before anything is removed through it.
    for (const name of names) orUndefined(() => fs.unlinkSync(this.#pathOf(name)));
    for (const name of names.filter((name) => name.endsWith("/") && !next.has(name)).reverse()) {
      // Python would go on importing a folder that held nothing else.
      fs.rmSync(join(this.#pathOf(name), "__pycache__"), { recursive: true, force: true });
      orUndefined(() => fs.rmdirSync(this.#pathOf(name)));
    }
  }

  /** tar replaces a file, but not a folder, which may hold a run's results. */
  #makeRoomFor(name: string, runId: string): void {
    const path = this.#pathOf(name);
    const stats = orUndefined(() => fs.lstatSync(path));
    if (!stats || stats.isDirectory() === name.endsWith("/")) return;
    fs.renameSync(path, `${path}.before-${runId}`);
    this.#machine.warn(`${path} was in the upload's way, and has been renamed to end in .before-${runId}`);
  }

  /** With no slash at its end, which would lead through a link. */
  #pathOf(name: string): string {
    return join(this.folder, name.replace(/\/$/, ""));
  }
}

async function tar(...args: string[]): Promise<string> {
  return (await promisify(execFile)("tar", args, { maxBuffer: Number.POSITIVE_INFINITY })).stdout;
}

function linesOf(text = ""): string[] {
  return text.split("\n").filter(Boolean);
}
