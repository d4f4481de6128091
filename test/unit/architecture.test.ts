import { readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";

const LAYERS_FROM_THE_TOP = [
  "cli",
  "sim",
  "slice",
  "doctor",
  "export",
  "compute",
  "job",
  "lease",
  "history",
  "inventory",
  "vendors",
  "host",
  "common",
];

const COMPUTE_FROM_THE_TOP = [
  "conformance",
  "accelerator",
  "mesh",
  "device-handle",
  "safetensors",
  "model",
  "kernels",
  "pinned",
  "nn",
  "tensor",
  "device",
  "drivers",
  "onnx",
  "driver",
  "npu-options",
  "operators",
  "graph",
  "files",
  "async",
  "array",
];

const sources = readdirSync("src", { recursive: true, encoding: "utf8" })
  .filter((path) => path.endsWith(".ts") && path.includes("/"))
  .map((path) => {
    const text = readFileSync(join("src", path), "utf8");
    const specifiers = [...text.matchAll(/(?:from |import\()"([^"]+)"/g)].map(([, specifier]) => specifier as string);
    const imports = specifiers.map((specifier) =>
      specifier.startsWith(".") ? join(dirname(path), specifier) : specifier,
    );
    return { path, text, imports };
  });

const isCompute = (path: string) => path.startsWith("compute/");
/** What each of its files imports from the others. */
const compute = new Map(
  sources
    .filter(({ path }) => isCompute(path))
    .map(({ path, imports }) => [path, imports.filter(isCompute).map((target) => target.replace(/js$/, "ts"))]),
);

const depthOf = (path: string) => LAYERS_FROM_THE_TOP.indexOf(path.split("/")[0] as string);

test("imports point down the layers", () => {
  expect(sources.filter(({ path }) => depthOf(path) < 0)).toEqual([]);
  const upward = sources.flatMap(({ path, imports }) =>
    imports
      .filter((target) => target.endsWith(".js") && depthOf(target) < depthOf(path))
      .map((target) => `${path} → ${target}`),
  );
  expect(upward).toEqual([]);
});

test("imports point down within compute, too, and no driver knows another", () => {
  const partOf = (path: string) => path.split(/[/.]/)[1] as string;
  const driverOf = (path: string) => path.match(/^compute\/drivers\/(\w+)\//)?.[1];
  const isWrong = (path: string, target: string) =>
    COMPUTE_FROM_THE_TOP.indexOf(partOf(target)) < COMPUTE_FROM_THE_TOP.indexOf(partOf(path)) ||
    (driverOf(path) && driverOf(target) && driverOf(path) !== driverOf(target));
  expect([...compute.keys()].filter((path) => !COMPUTE_FROM_THE_TOP.includes(partOf(path)))).toEqual([]);
  const wrong = [...compute].flatMap(([path, targets]) =>
    targets.filter((target) => isWrong(path, target)).map((target) => `${path} → ${target}`),
  );
  expect(wrong).toEqual([]);
});

test("no file of compute leads back to itself, even by its types", () => {
  const leadsBack = (path: string) => {
    const reached = new Set(compute.get(path));
    for (const each of reached) for (const target of compute.get(each) ?? []) reached.add(target);
    return reached.has(path);
  };
  expect(compute.get("compute/accelerator.ts")).toContain("compute/device/device.ts");
  expect([...compute.keys()].filter(leadsBack)).toEqual([]);
});

test("vendors reach the machine only through Host", () => {
  const vendors = sources.filter(({ path }) => path.startsWith("vendors/"));
  const direct = vendors.filter(({ imports }) =>
    imports.some((target) => /^(node:|koffi|host\/(?!host\.js))/.test(target)),
  );
  expect(vendors.length).toBeGreaterThan(5);
  expect(direct.map(({ path }) => path)).toEqual([]);
});

test("only simulation, slices and the compute drivers know one kind of device from another", () => {
  const generic = sources.filter(({ path }) => !/^(vendors|sim|slice|compute\/drivers)\//.test(path));
  const particular = generic.filter(
    ({ text, imports }) =>
      /"(tpu|ve|mblt|cuda|cpu)"/.test(text) || imports.some((target) => /^vendors\/\w+\//.test(target)),
  );
  expect(particular.map(({ path }) => path)).toEqual([]);
});

test("a test is skipped only through testWith, which gives the reason", () => {
  const files = readdirSync("test", { recursive: true, encoding: "utf8" }).filter((path) => path.endsWith(".test.ts"));
  const skipping = files.filter((path) =>
    /\b(test|describe)\.(runIf|skipIf|skip|todo)\b/.test(readFileSync(join("test", path), "utf8")),
  );
  expect(files.length).toBeGreaterThan(50);
  expect(skipping).toEqual([]);
});
