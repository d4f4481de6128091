import * as v from "valibot";
import { groupBy } from "../../common/collections.js";
import { callVendor, orWarning } from "../../inventory/vendor-call.js";
import { FALLBACK_KIND } from "../../vendors/built-in-checkups.js";
import { fail, pass } from "../../vendors/checkup.js";
import type { VendorCheck } from "../../vendors/vendor.js";
import type { BoundCheck } from "../run-checks.js";
import type { Survey } from "../survey.js";

const vendorChecksSchema = v.array(
  v.object({
    name: v.pipe(v.string(), v.regex(/^[a-z\d]+(-[a-z\d]+)*$/)),
    status: v.picklist(["pass", "warn", "fail", "skip"]),
    summary: v.string(),
    fix: v.optional(v.string()),
  }),
);

/** @param namedKind The kind that the user asked about, if any. */
export function hostChecks({ listing, interpreter, leased }: Survey, namedKind: string | undefined): BoundCheck[] {
  const devices: BoundCheck = {
    id: "host.devices",
    run() {
      const accelerators = listing.devices.filter(({ kind }) => kind !== FALLBACK_KIND);
      const models = [...groupBy(accelerators, ({ model }) => model)].map(
        ([model, { length }]) => `${length} × ${model}`,
      );
      if (models.length > 0) return pass(models.join(", "));
      if (namedKind !== undefined && listing.devices.length === 0)
        return fail(`This host has no ${namedKind} device on its PCI bus`, "See what it has with: chipmux ls");
      const isChosen = namedKind !== undefined || leased.length > 0;
      return pass(isChosen ? "The CPU was asked for" : "This host has no accelerator, so programs run on the CPU");
    },
  };
  return [devices, { id: "env.python", run: () => interpreter.finding }];
}

/** The checks that vendors offer through their public interface. Their ids are known only once they have run. */
export async function pluginChecks({ machine, subjects }: Survey): Promise<BoundCheck[]> {
  const offered = subjects.map(async ({ vendor, exam }) => {
    const ask = () => (exam.all.length > 0 && vendor.checks?.(machine, exam.all)) || [];
    const checks = await orWarning(machine, callVendor<VendorCheck[]>(vendor, "checking", vendorChecksSchema, ask));
    return (checks ?? []).map(
      ({ name, status, summary, fix }): BoundCheck => ({
        id: `${vendor.kind}.${name}`,
        run: () => ({ status, summary, fix }),
      }),
    );
  });
  return (await Promise.all(offered)).flat();
}
