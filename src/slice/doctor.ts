import { groupBy, withoutUndefined } from "../common/collections.js";
import { type ErrorDescription, errorFrom } from "../common/errors.js";
import { checkOptionNames } from "../common/options.js";
import type { DiagnoseOptions, Diagnosis } from "../doctor/types.js";
import { compareSliceNames, describeSlices } from "./list.js";
import type { SliceStatus } from "./list-types.js";
import type { ClusterOptions, ReserveOptions } from "./options.js";
import { agentSettings, packRuntime } from "./plan.js";
import type { SliceHost } from "./protocol.js";
import { RayClient } from "./ray/client.js";
import { liveNodes } from "./ray/state.js";
import { SliceRun } from "./run.js";
import { chooseShape, requireSlices, shapeOf } from "./shape.js";

export interface SliceDiagnoseOptions
  extends ClusterOptions,
    Pick<ReserveOptions, "signal" | "onNote">,
    Pick<DiagnoseOptions, "python" | "only" | "skip"> {
  /** The default is the slices of every type. */
  type?: string;
}

export interface SliceDiagnosis {
  schema: 1;
  /** No slice is broken, no host has failed a check, and hosts of one type agree on their packages. */
  ok: boolean;
  broken: SliceStatus[];
  hosts: HostDiagnosis[];
  differences: Difference[];
}

/** It has an `error` if it could not be examined. */
export interface HostDiagnosis extends SliceHost {
  diagnosis?: Diagnosis;
  error?: ErrorDescription;
}

/** Something on which hosts of one type disagree. */
export interface Difference {
  about: "package" | "check";
  /** That of a package, or `python`; or the id of a check. */
  name: string;
  /** Versions or statuses, the commonest first. */
  values: { value: string; hosts: SliceHost[] }[];
}

/** The object that `chipmux slice doctor --json` prints. It reserves nothing, so it is safe beside a run. */
export async function diagnoseSlices(options: SliceDiagnoseOptions = {}): Promise<SliceDiagnosis> {
  checkOptionNames(options, ["address", "settings", "signal", "onNote", "python", "only", "skip", "type"]);
  const { type, python, only, skip } = options;
  const wanted = type === undefined ? undefined : shapeOf(type);
  const client = await RayClient.connect(options);
  const all = requireSlices(describeSlices(await liveNodes(client)));
  const shape = wanted && chooseShape(all, wanted, 1);
  const slices = all.filter((slice) => slice.type === (shape ?? slice).type);

  const runtime = await packRuntime(options.settings);
  const plan = { ...agentSettings({}), runtime, shape, doctor: { python, only, skip } };
  const hosts: HostDiagnosis[] = [];
  for await (const record of new SliceRun(client, plan, options).start()) {
    if (record.type === "ended" && record.error) throw errorFrom(record.error);
    if (record.type !== "examined") continue;
    if (record.error?.code === "BAD_USAGE") throw errorFrom(record.error);
    hosts.push(withoutUndefined({ ...record.host, diagnosis: record.diagnosis, error: record.error }));
  }
  return compareHosts(slices, hosts);
}

function compareHosts(slices: readonly SliceStatus[], examined: readonly HostDiagnosis[]): SliceDiagnosis {
  const hosts = examined.toSorted((a, b) => compareSliceNames(a.slice, b.slice) || a.worker - b.worker);
  const types = new Map(slices.map(({ name, type }) => [name, type]));
  const comparable = hosts.filter(({ diagnosis }) => diagnosis);
  const differences = [...groupBy(comparable, ({ slice }) => types.get(slice)).values()].flatMap((peers) => [
    ...differencesIn(peers, "package", ({ python }) => (python ? { python: python.version, ...python.packages } : {})),
    ...differencesIn(peers, "check", ({ checks }) => Object.fromEntries(checks.map(({ id, status }) => [id, status]))),
  ]);
  const broken = slices.filter(({ state }) => state === "broken");
  const isSound = hosts.every(({ diagnosis }) => diagnosis?.ok) && differences.every(({ about }) => about === "check");
  return { schema: 1, ok: isSound && broken.length === 0, broken, hosts, differences };
}

function differencesIn(
  hosts: readonly HostDiagnosis[],
  about: Difference["about"],
  factsOf: (diagnosis: Diagnosis) => Record<string, string>,
): Difference[] {
  const reports = hosts.map(({ slice, worker, address, diagnosis }) => ({
    host: { slice, worker, address },
    facts: factsOf(diagnosis as Diagnosis),
  }));
  return [...new Set(reports.flatMap(({ facts }) => Object.keys(facts)))].flatMap((name) => {
    const values = [...groupBy(reports, ({ facts }) => facts[name] ?? "none")]
      .map(([value, agreeing]) => ({ value, hosts: agreeing.map(({ host }) => host) }))
      .sort((a, b) => b.hosts.length - a.hosts.length);
    return values.length > 1 ? { about, name, values } : [];
  });
}
