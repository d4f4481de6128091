import * as v from "valibot";
import { callVendor, orWarning } from "../../inventory/vendor-call.js";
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
