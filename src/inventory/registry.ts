import { createRequire } from "node:module";
import { resolve } from "node:path";
import { pathToFileURL } from "node:url";
import { ChipmuxError, messageOf, orUndefined } from "../common/errors.js";
import { importModule } from "../common/package.js";
import { listChoices } from "../common/text.js";
import { validate } from "../common/validate.js";
import type { Host } from "../host/host.js";
import { BUILT_IN_VENDORS } from "../vendors/built-in.js";
import { vendorSchema } from "../vendors/contract.js";
import type { Vendor } from "../vendors/vendor.js";
import { DEFAULT_TIMEOUT_MS, withinTime } from "./vendor-call.js";

/** The built-in vendors, then those in `CHIPMUX_PLUGINS`. A plugin that will not load costs a warning. */
export async function loadVendors(host: Host): Promise<Vendor[]> {
  const vendors = [...BUILT_IN_VENDORS];
  const specifiers = (host.env.CHIPMUX_PLUGINS ?? "").split(",").map((specifier) => specifier.trim());
  for (const specifier of new Set(specifiers.filter(Boolean))) {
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

/** Looks for a path or a package from the working directory, and then for a package beside chipmux. */
async function importVendor(specifier: string): Promise<Vendor> {
  const fromHere = createRequire(resolve("index.js"));
  const file =
    orUndefined(() => fromHere.resolve(specifier)) ?? orUndefined(() => fromHere.resolve(resolve(specifier)));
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
  throw new ChipmuxError("NO_SUCH_KIND", `"${kind}" is not a kind of device`, `Use ${kinds}.`);
}
