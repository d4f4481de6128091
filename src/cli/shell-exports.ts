import { shellQuote } from "../common/text.js";
import { STDOUT, write } from "./output.js";

/** Lines for a shell's `eval`. */
export function printExports(env: Record<string, string>, unset: readonly string[]): void {
  const exports = Object.entries(env).map(([name, value]) => `export ${name}=${shellQuote(value)}\n`);
  write(STDOUT, [...unset.map((name) => `unset ${shellQuote(name)}\n`), ...exports].join(""));
}
