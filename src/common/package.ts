import { createRequire } from "node:module";
import { basename, join } from "node:path";

/** Loads a dependency at the moment it is needed, synchronously, from the sources and from either bundle. */
export const requireDependency: NodeJS.Require = createRequire(import.meta.filename);

/** The absolute path of a file that ships in this package. */
export function packagePath(...parts: string[]): string {
  // This code runs from dist/ when bundled and from src/common/ in tests.
  const up = basename(import.meta.dirname) === "dist" ? ".." : "../..";
  return join(import.meta.dirname, up, ...parts);
}

export function packageVersion(): string {
  return requireDependency(packagePath("package.json")).version;
}

/** The script behind the `chipmux` command. */
export function commandScript(): string {
  return packagePath("dist", "chipmux.cjs");
}

/** Given by scripts/launcher.cjs, because a script that comes from V8's code cache cannot call `import()` itself. */
declare const launcherImport: typeof importModule | undefined;

// biome-ignore lint/suspicious/noExplicitAny: as with `import()` of any computed name
export function importModule(specifier: string): Promise<any> {
  return typeof launcherImport === "function" ? launcherImport(specifier) : import(specifier);
}
