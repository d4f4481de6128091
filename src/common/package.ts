import { existsSync } from "node:fs";
import { dirname, join } from "node:path";
import { ChipmuxError, orUndefined } from "./errors.js";

// An application's bundler may have copied this code anywhere. The package's programs, Python and native libraries stay
// where npm put them.

/** Set by the build, so the sources have none. */
declare const BUILT_VERSION: string | undefined;

/** Bundlers rewrite `createRequire`, or warn of it, when they can see that it has been imported. */
export function requireFrom(file: string): NodeJS.Require {
  return process.getBuiltinModule("node:module").createRequire(file);
}

const ROOT = findPackage();

function findPackage(): string {
  if (typeof BUILT_VERSION !== "string") return join(import.meta.dirname, "../..");
  // A bundle in CommonJS has no `import.meta`. File tracers follow this very expression: see scripts/trace-list.ts.
  const listBeside = import.meta.dirname && join(import.meta.dirname, "chipmux-files.js");
  if (listBeside && existsSync(listBeside)) return join(dirname(listBeside), "..");
  return findBesideBundle(import.meta.filename ?? __filename, BUILT_VERSION);
}

function findBesideBundle(bundle: string, version: string): string {
  const require = requireFrom(bundle);
  const manifest = orUndefined(() => require.resolve("chipmux/package.json"));
  const installed = manifest && require(manifest).version;
  if (manifest && installed !== version) {
    throw new ChipmuxError(
      "VERSION_MISMATCH",
      `${bundle} was bundled with chipmux ${version}, but ${dirname(manifest)} is ${installed}`,
      "Build the application again.",
    );
  }
  if (manifest && existsSync(join(dirname(manifest), "dist/chipmux-files.js"))) return dirname(manifest);
  throw new ChipmuxError(
    "UNSUPPORTED",
    `chipmux was bundled into ${bundle}, but its programs and native libraries are in no node_modules that this can reach`,
    "Deploy node_modules with the application, and keep chipmux out of the bundle: --external:chipmux for esbuild, " +
      'externals: /^chipmux/ with externalsType: "node-commonjs" for webpack, or serverExternalPackages: ["chipmux"] for Next.js.',
  );
}

/** The absolute path of a file that ships in this package. */
export function packagePath(...parts: string[]): string {
  return join(ROOT, ...parts);
}

/** Loads a dependency at the moment it is needed, synchronously. */
export const requireDependency = requireFrom(packagePath("package.json"));

export function packageVersion(): string {
  return requireDependency("./package.json").version;
}

/** The script behind the `chipmux` command. */
export function commandScript(): string {
  return packagePath("dist", "chipmux.cjs");
}

/** Given by scripts/launcher.cjs, because a script that comes from V8's code cache cannot call `import()` itself. */
declare const launcherImport: typeof importModule | undefined;

// biome-ignore lint/suspicious/noExplicitAny: as with `import()` of any computed name
export function importModule(specifier: string): Promise<any> {
  if (typeof launcherImport === "function") return launcherImport(specifier);
  return import(/* webpackIgnore: true */ /* @vite-ignore */ specifier);
}
