import { truncate } from "../../common/text.js";

/** Whatever a caller has passed, briefly, for an error message. */
export function describe(value: unknown): string {
  if (Array.isArray(value)) {
    const items = Array.from(value.slice(0, 40), (item) => (Array.isArray(item) ? "[…]" : describe(item)));
    return truncate(`[${items.join(", ")}]`, 120);
  }
  if (typeof value === "string") return JSON.stringify(truncate(value, 80));
  if (typeof value === "bigint") return `${value}n`;
  if (typeof value === "function") return "a function";
  if (typeof value !== "object" || value === null) return String(value);
  // The bundler puts an underscore before the names of some of our classes.
  return withArticle(String(value.constructor?.name || "Object").replace(/^_/, ""));
}

/** For the names of classes. `Uint8Array` is spoken with a consonant. */
export function withArticle(name: string): string {
  return `${/^[AEIO]/.test(name) ? "an" : "a"} ${name}`;
}

export function formatShape(shape: readonly (number | string)[]): string {
  return `[${shape.join(", ")}]`;
}
