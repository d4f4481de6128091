import { groupBy } from "../../common/collections.js";
import { FALLBACK_KIND } from "../../vendors/built-in-checkups.js";
import { fail, pass } from "../../vendors/checkup.js";
import type { BoundCheck } from "../run-checks.js";
import type { Survey } from "../survey.js";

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
