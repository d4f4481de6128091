import { resolve } from "node:path";
import { pathToFileURL } from "node:url";
import { withinTime } from "../common/async.js";
import { ChipmuxError, messageOf, orUndefined } from "../common/errors.js";
import { importModule, requireFrom } from "../common/package.js";
import { listChoices } from "../common/text.js";
import { validate } from "../common/validate.js";
import type { Environment, Host } from "../host/host.js";
import { BUILT_IN_VENDORS } from "../vendors/built-in.js";
import { vendorSchema } from "../vendors/contract.js";
import { kindMeantBy } from "../vendors/other-names.js";
import type { Vendor } from "../vendors/vendor.js";
import { DEFAULT_TIMEOUT_MS } from "./vendor-call.js";

const loaded = new WeakMap<Host, Promise<Vendor[]>>();

/** The built-in vendors, then those in `CHIPMUX_PLUGINS`. A plugin that will not load costs a warning. */
export function loadVendors(host: Host): Promise<Vendor[]> {
  const vendors = loaded.get(host) ?? importVendors(host);
  loaded.set(host, vendors);
  return vendors;
}

async function importVendors(host: Host): Promise<Vendor[]> {
  const vendors = [...BUILT_IN_VENDORS];
  for (const specifier of pluginSpecifiers(host.env)) {
    try {
      const vendor = await withinTime(importVendor(specifier), DEFAULT_TIMEOUT_MS);
      if (vendors.some(({ kind }) => kind === vendor.kind)) throw new Error(`the kind "${vendor.kind}" is taken`);
      vendors.push(vendor);
    } catch (error) {
      host.warn(`plugin ${specifier} was not loaded: ${messageOf(error).split("\n")[0]}`);
    }
  }
  return vendors;
}

function pluginSpecifiers(env: Environment): string[] {
  return [...new Set((env.CHIPMUX_PLUGINS ?? "").split(",").map((specifier) => specifier.trim()))].filter(Boolean);
}

/** `CHIPMUX_PLUGINS` for a process that may have another working directory. */
export function pluginsFromAnywhere(env: Environment): Record<string, string> {
  const located = pluginSpecifiers(env).map((specifier) => locate(specifier) ?? specifier);
  return located.length > 0 ? { CHIPMUX_PLUGINS: located.join(",") } : {};
}

/** Finds a package or a path from the working directory. */
function locate(specifier: string): string | undefined {
  const fromHere = requireFrom(resolve("index.js"));
  return orUndefined(() => fromHere.resolve(specifier)) ?? orUndefined(() => fromHere.resolve(resolve(specifier)));
}

/** A package that is not found from the working directory is looked for beside chipmux. */
async function importVendor(specifier: string): Promise<Vendor> {
  const file = locate(specifier);
  if (!file && /^[./]/.test(specifier)) throw new Error(`there is no file ${resolve(specifier)}`);
  const module = await importModule(file ? pathToFileURL(file).href : specifier);
  // TypeScript's CommonJS output nests the default export.
  const vendor = module.default?.default ?? module.default;
  validate(vendorSchema, vendor, (problem) => new Error(`its default export is not a vendor (${problem})`));
  return vendor;
}

export function vendorOfKind(vendors: readonly Vendor[], kind: string): Vendor {
  const vendor = vendors.find((candidate) => candidate.kind === kind.trim().toLowerCase());
  if (vendor) return vendor;
  const kinds = listChoices(vendors.map((known) => known.kind));
  const meant = kindMeantBy(kind);
  const fix = `${meant ? `Did you mean ${meant}? ` : ""}Use ${kinds}.`;
  throw new ChipmuxError("NO_SUCH_KIND", `"${kind}" is not a kind of device`, fix);
}
