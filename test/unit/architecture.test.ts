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
