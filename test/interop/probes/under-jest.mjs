// Jest runs a test, and chipmux with it, in a realm of its own. What Node itself makes there is of another.

import { statSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { Accelerator, listJobs, Model } from "chipmux";
import { checkAccelerator, checkVendor } from "chipmux/conformance";
import { useChipmux } from "./application.mjs";
import vendor from "./node_modules/chipmux/examples/fpga-vendor.mjs";

const problemsIn = (results) => results.filter(({ problem }) => problem);

test("the application runs", async () => {
  expect(await useChipmux()).toEqual(JSON.parse(process.env.EXPECTED));
});

test("a vendor and a device conform", async () => {
  expect(problemsIn(await checkVendor(vendor, { env: { CHIPMUX_ROOT: process.env.FPGA_ROOT } }))).toEqual([]);
  expect(problemsIn(await checkAccelerator(new Accelerator("cpu:0")))).toEqual([]);
});

test("Node's own dates, bytes and errors are known for what they are", async () => {
  const { jobs } = await listJobs({ since: statSync("double.onnx").mtime });
  expect(jobs).not.toHaveLength(0);
  await Model.load(await readFile("double.onnx"));
  const [{ problem }] = problemsIn(await checkVendor({ ...vendor, discover: () => statSync("missing") }));
  expect(problem).toContain("failed: ENOENT");
});
