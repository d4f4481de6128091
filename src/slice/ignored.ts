import { execFileSync } from "node:child_process";
import { existsSync, readFileSync } from "node:fs";
import { dirname, join, relative } from "node:path";
import ignore from "ignore";
import { ChipmuxError, orUndefined } from "../common/errors.js";
import type { Environment } from "../host/host.js";

const OWN_FILES = [".chipmuxignore"];
/** They are read as one list. Otherwise `.gitignore` would still hide the files of a folder that ours lets through. */
const ALL_FILES = [".gitignore", ...OWN_FILES];
const GIT_STATUS = "--no-optional-locks status -z --ignored=matching -uall --no-renames --ignore-submodules .";

/** Whether it ignores a path, if it has a say. A folder's path ends in a slash. */
type Rule = (path: string) => boolean | undefined;

/** What is left out of an upload, as seen from one folder. */
export class Ignored {
  readonly #env: Environment;
  /** From `.chipmuxignore` files, which have the last word. The outermost comes first. */
  readonly #own: Rule[];
  /** From git itself, or else from `.gitignore` files. */
  readonly #git: Rule | Rule[];

  private constructor(env: Environment, own: Rule[], git: Rule | Rule[]) {
    this.#env = env;
    this.#own = own;
    this.#git = git;
  }

  /** The folders above it count, up to the top of their repository, unless they ignore the folder itself. */
  static in(folder: string, env: Environment): Ignored {
    const above = foldersAbove(folder);
    const inherited = (names: string[]) =>
      above.flatMap((base) => rulesIn(base, names)).filter((rule) => !rule(join(folder, "/")));
    const git = (above[0] && askGit(above[0], folder, env)) || inherited(ALL_FILES);
    return new Ignored(env, inherited(OWN_FILES), git).within(folder);
  }

  within(folder: string): Ignored {
    const git = (isRepository(folder) && askGit(folder, folder, this.#env)) || this.#git;
    const own = [...this.#own, ...rulesIn(folder, OWN_FILES)];
    return new Ignored(this.#env, own, Array.isArray(git) ? [...git, ...rulesIn(folder, ALL_FILES)] : git);
  }

  has(path: string): boolean {
    const verdicts = [this.#git, this.#own].flat().map((rule) => rule(path));
    return verdicts.findLast((verdict) => verdict !== undefined) ?? false;
  }
}

function isRepository(folder: string): boolean {
  return existsSync(join(folder, ".git"));
}

/** From the top of its repository down to its parent. */
function foldersAbove(folder: string): string[] {
  const above: string[] = [];
  for (let at = folder; !isRepository(at); at = dirname(at)) {
    if (at === dirname(at)) return [];
    above.unshift(dirname(at));
  }
  return above;
}

/** Only git knows which files are tracked in spite of a pattern, and the user's and the repository's own exclusions. */
function askGit(top: string, folder: string, env: Environment): Rule | undefined {
  const options = { cwd: folder, env, encoding: "utf8", stdio: "pipe", maxBuffer: Number.POSITIVE_INFINITY } as const;
  const entries = orUndefined(() => execFileSync("git", GIT_STATUS.split(" "), options))?.split("\0");
  const paths = entries?.filter((entry) => entry.startsWith("!! ")).map((entry) => join(top, entry.slice(3)));
  if (!paths || paths.some((path) => path.endsWith("/") && join(folder, "/").startsWith(path))) return undefined;
  const ignored = new Set(paths);
  return (path) => ignored.has(path);
}

function rulesIn(base: string, names: string[]): Rule[] {
  const texts = names.flatMap((name) => readPatterns(join(base, name)) ?? []);
  if (texts.length === 0) return [];
  const patterns = ignore({ ignorecase: false }).add(texts.join("\n"));
  const rule: Rule = (path) => {
    const { ignored, unignored } = patterns.test(relative(base, path) + (path.endsWith("/") ? "/" : ""));
    return ignored || unignored ? ignored : undefined;
  };
  return [rule];
}

/** In UTF-16 no pattern would match, and all that the file was meant to keep back would be uploaded. */
function readPatterns(path: string): string | undefined {
  const text = orUndefined(() => new TextDecoder().decode(readFileSync(path)));
  if (!text?.includes("\0")) return text;
  throw new ChipmuxError("BAD_FILE", `${path} is not UTF-8 text`, "Save it as UTF-8, with one pattern a line.");
}
