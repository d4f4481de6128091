import { groupBy } from "../../common/collections.js";
import { plural } from "../../common/text.js";
import type { CheckResult } from "../../doctor/types.js";
import type { HostDiagnosis, SliceDiagnosis } from "../../slice/doctor.js";
import type { SliceHost } from "../../slice/protocol.js";
import { printCheck } from "../diagnosis.js";
import { print } from "../output.js";

const MOST_NAMED = 4;

/** A finding that hosts share is shown once, in the words of the first of them. */
export function printSliceDiagnosis({ ok, broken, hosts, differences }: SliceDiagnosis): void {
  const slices = new Set(hosts.map(({ slice }) => slice)).size;
  const simulated = hosts.some(({ diagnosis }) => diagnosis?.simulated) ? "simulated " : "";
  print(`${plural(hosts.length, `${simulated}host`)} in ${plural(slices, "slice")}`, "bold");
  const where = (some: readonly SliceHost[]) => (some.length === hosts.length ? "every host" : nameHosts(some));

  for (const { name, expectedHosts, hosts: found, missingWorkers } of broken) {
    const fix = missingWorkers.length > 0 ? `Start Ray on worker ${missingWorkers.join(", ")}.` : undefined;
    printCheck({ id: name, status: "fail", summary: `expected ${expectedHosts} hosts, found ${found.length}`, fix });
  }
  const findings = hosts.flatMap((host) => problemsOf(host).map((check) => ({ host, check })));
  for (const status of ["fail", "warn"]) {
    const ofStatus = findings.filter(({ check }) => check.status === status);
    for (const alike of groupBy(ofStatus, ({ check }) => check.id).values()) {
      const { check } = alike[0] as (typeof findings)[number];
      printCheck({ ...check, id: `${check.id} on ${where(alike.map(({ host }) => host))}` });
    }
  }

  if (differences.length > 0) print();
  for (const { about, name, values } of differences) {
    const sides = values.map(({ value, hosts: some }) => `${value} on ${nameHosts(some)}`);
    print(`differs  ${name}: ${sides.join("; ")}`, about === "package" ? "red" : "yellow");
  }
  print();
  const agreement = differences.length > 0 ? plural(differences.length, "difference") : "the hosts agree";
  const failing = hosts.filter(({ diagnosis }) => !diagnosis?.ok).length;
  print(
    `${failing === 0 ? "No host fails" : plural(failing, "host fails", "hosts fail")} a check; ${agreement}.`,
    ok ? "green" : "red",
  );
}

function problemsOf({ diagnosis, error }: HostDiagnosis): CheckResult[] {
  if (error) return [{ id: "host.agent", status: "fail", summary: error.message, fix: error.fix }];
  return diagnosis?.checks ?? [];
}

function nameHosts(hosts: readonly SliceHost[]): string {
  const names = hosts.slice(0, MOST_NAMED).map(({ slice, worker }) => `${slice} worker ${worker}`);
  return names.join(", ") + (hosts.length > MOST_NAMED ? ` and ${hosts.length - MOST_NAMED} more` : "");
}
