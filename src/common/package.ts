import { createRequire } from "node:module";
import { dirname, join } from "node:path";

/** Loads a dependency at the moment it is needed, synchronously, from the sources and from either bundle. */
export const requireDependency: NodeJS.Require = createRequire(import.meta.url);

/** The absolute path of a file that ships in this package. */
export function packagePath(...parts: string[]): string {
  return join(dirname(requireDependency.resolve("chipmux/package.json")), ...parts);
}

export function packageVersion(): string {
  return requireDependency("chipmux/package.json").version;
}

/** The script behind the `chipmux` command. */
export function commandScript(): string {
  return packagePath("dist", "chipmux.cjs");
}
