import { createHash } from "node:crypto";
import { lstatSync, readdirSync, readFileSync, readlinkSync, realpathSync, type Stats, statSync } from "node:fs";
import { dirname, join, relative, resolve } from "node:path";
import { promisify } from "node:util";
import { gzip } from "node:zlib";
import { packTar } from "modern-tar";
import { groupBy, sum } from "../common/collections.js";
import { ChipmuxError, errnoOf, messageOf, orUndefined, usageError } from "../common/errors.js";
import type { Environment } from "../host/host.js";
import { Ignored } from "./ignored.js";

const MOST_MIB = 100;
const MOST_FILES = 100_000;
const FOLDER_MODE = 0o755;

interface Listed {
  /** Relative to the folder. */
  name: string;
  stats: Stats;
}

interface File extends Listed {
  /** For a link, where it leads. */
  content: Buffer;
}

/**
 * The files of a folder that go to the hosts: all that git would not ignore. Links stay links.
 * They are read at once. The cluster caches them by their hash, and asks for them later, when they may have changed.
 */
export class WorkingFolder {
  readonly path: string;
  readonly files: readonly File[];
  bytes = 0;
  readonly #listed: Listed[] = [];
  /** Parents first. */
  readonly #folders: string[] = [];

  constructor(path: string, env: Environment = process.env) {
    if (!orUndefined(() => statSync(path).isDirectory()))
      throw usageError(`cannot upload "${path}", which is not a folder`, "Name another folder.");
    this.path = realpathSync(path);
    try {
      this.#list(this.path, Ignored.in(this.path, env));
      this.files = this.#listed.map((file) => ({ ...file, content: this.#read(file) }));
    } catch (error) {
      throw error instanceof ChipmuxError ? error : unreadable(error);
    }
  }

  hash(): string {
    return hashFiles(this.files, this.#folders);
  }

  /** Those that are words of a shell command, or lie under one, as in `pip install -r requirements.txt .[tpu]`. */
  filesNamedIn(command: string): File[] {
    const named = (command.match(/[^\s;&|<>()='"[\]]+/g) ?? []).map((word) => `${resolve(this.path, word)}/`);
    const inside = named.filter((path) => path.startsWith(`${this.path}/`));
    return this.files.filter(({ name }) => inside.some((path) => `${this.path}/${name}/`.startsWith(path)));
  }

  /** The names of links that climb out of the folder. One with an absolute path may well lead somewhere on a host. */
  brokenLinks(): string[] {
    const climbsOut = ({ name, content }: File) => /^\.\.(\/|$)/.test(join(dirname(name), String(content)));
    return this.files.filter((file) => file.stats.isSymbolicLink() && climbsOut(file)).map(({ name }) => name);
  }

  /** As a `.tar.gz`. */
  async pack(): Promise<Buffer> {
    const folders = this.#folders.map((name) => ({
      header: { name: `${name}/`, type: "directory", size: 0, mode: FOLDER_MODE } as const,
    }));
    const files = this.files.map(({ name, stats, content }) => {
      const header = { name, mode: stats.mode & 0o777, mtime: stats.mtime };
      return stats.isSymbolicLink()
        ? { header: { ...header, type: "symlink", size: 0, linkname: String(content) } as const }
        : { header: { ...header, size: content.length }, body: content };
    });
    return promisify(gzip)(await packTar([...folders, ...files]));
  }

  #list(folder: string, ignored: Ignored): void {
    for (const entry of readdirSync(folder, { withFileTypes: true }).sort((a, b) => (a.name < b.name ? -1 : 1))) {
      const path = join(folder, entry.name);
      const name = relative(this.path, path);
      if (entry.name === ".git" || ignored.has(entry.isDirectory() ? `${path}/` : path)) continue;
      if (entry.isDirectory()) {
        this.#folders.push(name);
        this.#list(path, ignored.within(path));
      } else if (entry.isFile() || entry.isSymbolicLink()) this.#add({ name, stats: lstatSync(path) });
    }
  }

  #add(file: Listed): void {
    this.#listed.push(file);
    this.bytes += file.stats.size;
    if (this.#listed.length > MOST_FILES) throw this.#tooLarge(`${MOST_FILES} files`, () => 1);
    if (this.bytes > MOST_MIB * 2 ** 20) throw this.#tooLarge(`${MOST_MIB} MiB`, ({ stats }) => stats.size);
  }

  /** It names the file or folder at the top that weighs the most so far. */
  #tooLarge(limit: string, weigh: (file: Listed) => number): ChipmuxError {
    const tops = groupBy(this.#listed, ({ name }) => name.split("/")[0]);
    const weighed = [...tops].map(([name, files]) => ({ name, weight: sum(files.map(weigh)) }));
    const heaviest = weighed.reduce((a, b) => (b.weight > a.weight ? b : a));
    const fix = `List what the hosts do not need in .gitignore, such as ${heaviest.name}, or give --no-upload.`;
    return new ChipmuxError("UPLOAD_TOO_LARGE", `${this.path} has more than the ${limit} that can be uploaded`, fix);
  }

  #read({ name, stats }: Listed): Buffer {
    const path = join(this.path, name);
    return stats.isSymbolicLink() ? readlinkSync(path, "buffer") : readFileSync(path);
  }
}

export function hashFiles(files: readonly File[], folders: readonly string[] = []): string {
  const hash = createHash("sha256").update(JSON.stringify(folders));
  for (const { name, stats, content } of files)
    hash.update(`${name}\0${stats.mode}\0${content.length}\0`).update(content);
  return hash.digest("hex").slice(0, 20);
}

function unreadable(cause: unknown): ChipmuxError {
  const isMisnamed = errnoOf(cause) === "ENOENT" && messageOf(cause).includes("\uFFFD");
  const fix = `${isMisnamed ? "Its name is not UTF-8: rename it" : "Make it readable"}, or list it in .gitignore.`;
  return new ChipmuxError("BAD_FILE", `cannot upload a file: ${messageOf(cause).trim()}`, fix, { cause });
}
