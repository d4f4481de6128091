import { expect, test } from "vitest";
import fpga from "../../examples/fpga-vendor.mjs";
import { checkVendor } from "../../src/conformance.js";
import { loadLibrary } from "../../src/host/native.js";
import type { Vendor } from "../../src/index.js";
import { BUILT_IN_VENDORS } from "../../src/vendors/built-in.js";
import { addFpgas, addGpus } from "../support/extra-devices.js";
import { installation, simulate } from "../support/host.js";

async function brokenRules(vendor: Vendor, profile: string) {
  const host = simulate(profile);
  addFpgas(host, 4);
  addGpus(host, 2);
  // Once it is loaded by path, the loader also finds it by its soname.
  loadLibrary(`${installation}/libnvidia-ml.so.1`);
  const results = await checkVendor(vendor, { env: host.env });
  expect(results.length).toBeGreaterThan(5);
  return results.filter(({ problem }) => problem !== undefined);
}

const PROFILES: Record<string, string[]> = {
  tpu: ["v4-8", "v6e-8", "7x", "8i"],
  ve: ["ve", "ve3"],
  mblt: ["aries", "regulus"],
};

test.each(
  [...BUILT_IN_VENDORS, fpga].flatMap((vendor) =>
    (PROFILES[vendor.kind] ?? ["cpu"]).map((profile) => ({ vendor, profile })),
  ),
)("$vendor.kind conforms on $profile", async ({ vendor, profile }) =>
  expect(await brokenRules(vendor, profile)).toEqual([]),
);

const changing =
  (change: (device: object, index: number) => object): Vendor["discover"] =>
  async (host) =>
    (await fpga.discover(host)).map((device, index) => ({ ...device, ...change(device, index) }));

test.each<[string, Partial<Vendor>]>([
  ["has the members", { kind: "Not A Kind" }],
  ["finds a usable", { discover: changing(() => ({ unusable: "always" })) }],
  ["finds nothing", { discover: () => [{ model: "Phantom", nodes: [], pci: "0000:b0:00.0" }] }],
  ["gives the same", { discover: (host) => host.list("/sys/class/fpga").map((name) => ({ model: name, nodes: [] })) }],
  ["shares no lock", { discover: changing(() => ({ pci: "0000:b0:00.0" })) }],
  ["lists a device whose node", { discover: changing(() => ({ unusable: undefined })) }],
  ["reports readings", { sample: () => ({ utilization: 50 }) }],
  ["offers sets", { validSets: (all) => [all] }],
  ["attaches different", { attach: () => ({ env: { FPGA: "all" } }) }],
  [
    "replaces or removes",
    { attach: (host, { devices }) => ({ env: { FPGA: host.env.FPGA ?? String(devices[0]?.pci) } }) },
  ],
])("a vendor can fail the rule that it %s", async (rule, fault) => {
  const broken = await brokenRules({ ...fpga, ...fault } as Vendor, "cpu");
  expect(broken.map((result) => result.rule)).toContainEqual(expect.stringContaining(rule));
});
