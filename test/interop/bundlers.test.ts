import { cpSync, mkdirSync, mkdtempSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { join, resolve } from "node:path";
import { promisify } from "node:util";
import { build } from "esbuild";
import { beforeAll, describe, expect, test } from "vitest";
import { packageVersion } from "../../src/common/package.js";
import { addFpgas } from "../support/extra-devices.js";
import { installation, simulate } from "../support/host.js";
import { MODELS } from "../support/models.js";
import { scratchFolder } from "../support/scratch.js";
import { installApp, packedTarball } from "./installed.js";
import { peer } from "./peers.js";

// An application that has installed the tarball, after the tools that move its code or run it in their own way.

const tool = (name: string) => createRequire(peer("app-tools", "package.json"))(name);
const app = mkdtempSync(join(installation, "app-"));
const MAIN = `import { useChipmux } from "./application.mjs";
  useChipmux().then((results) => console.log(JSON.stringify(results)));`;

beforeAll(() => {
  installApp(app, packedTarball(), "--ignore-scripts");
  cpSync("test/interop/probes/application.mjs", `${app}/application.mjs`);
  writeFileSync(`${app}/main.mjs`, MAIN);
}, 300_000);

/** What probes/application.mjs gives, with the chipmux in that folder's node_modules. */
const resultsIn = (folder: string) => ({
  devices: 8,
  warnings: [],
  leased: ["tpu:0", "tpu:1"],
  hook: `${folder}/node_modules/chipmux/python/chipmux/launch_hook/sitecustomize.py`,
  refusal: "NOT_ENOUGH_DEVICES",
  loss: 61,
  gradient: [1, 2, 3, 4],
  python: "pass",
});

function runNode(args: string[], env: Record<string, string> = {}) {
  const host = simulate("v6e-8");
  host.write("double.onnx", MODELS.double);
  return host.spawn([process.execPath, ...args], { env }).finish();
}

async function expectToWork(script: string, folder = app): Promise<void> {
  const { stdout, stderr } = await runNode([script]);
  expect(stderr).toBe("");
  expect(JSON.parse(stdout)).toEqual(resultsIn(folder));
}

async function withEsbuild(outfile: string, external: string[] = []): Promise<string> {
  const format = outfile.endsWith(".mjs") ? "esm" : "cjs";
  const entryPoints = [`${app}/main.mjs`];
  const { warnings } = await build({
    entryPoints,
    outfile,
    format,
    external,
    platform: "node",
    bundle: true,
    minify: true,
  });
  expect(warnings).toEqual([]);
  return outfile;
}

async function withWebpack(filename: string, settings: object = {}): Promise<string> {
  const module = filename.endsWith(".mjs");
  const stats = await promisify(tool("webpack"))({
    mode: "production",
    target: "node",
    context: app,
    entry: "./main.mjs",
    experiments: { outputModule: module },
    output: { module, filename, path: `${app}/dist` },
    ...settings,
  });
  expect([...stats.compilation.errors, ...stats.compilation.warnings]).toEqual([]);
  return `${app}/dist/${filename}`;
}

// Each goes to the application's dist/, which is also the name of chipmux's own folder.
describe.each(["mjs", "cjs"])("a bundle that is .%s", (ending) => {
  test("from esbuild finds the package", async () => {
    await expectToWork(await withEsbuild(`${app}/dist/esbuild.${ending}`));
  });

  test("from webpack finds the package", async () => {
    // Minifying takes ten seconds, so one of the two does.
    await expectToWork(await withWebpack(`webpack.${ending}`, { optimization: { minimize: ending === "cjs" } }));
  });

  test("can leave chipmux out, with the settings that the error gives", async () => {
    await expectToWork(await withEsbuild(`${app}/dist/esbuild-external.${ending}`, ["chipmux"]));
    const settings = { externals: /^chipmux/, externalsType: "node-commonjs" };
    await expectToWork(await withWebpack(`external.${ending}`, settings));
  });

  test("says what to do when it is far from the package, or beside another version", async () => {
    const folder = scratchFolder();
    const bundle = await withEsbuild(`${folder}/dist/main.${ending}`);
    const report = `import("${bundle}").catch(({ name, code, message, fix }) => console.log(name, code, message, fix))`;
    const failure = async () => (await runNode(["-e", report])).stdout;
    expect(await failure()).toMatch(
      /^ChipmuxError UNSUPPORTED .*--external:chipmux.*externals.*serverExternalPackages/,
    );

    mkdirSync(`${folder}/node_modules/chipmux`, { recursive: true });
    writeFileSync(`${folder}/node_modules/chipmux/package.json`, '{ "version": "0.0.1" }');
    expect(await failure()).toMatch(RegExp(`^ChipmuxError VERSION_MISMATCH .*${packageVersion()}.*is 0.0.1`));
  });
});

// The older one knows as little as the copy within Next.js.
test.each(["@vercel/nft", "older-nft"])(
  "a trace by %s carries all that is needed, for one architecture",
  async (name) => {
    const { fileList, warnings } = await tool(name).nodeFileTrace([`${app}/main.mjs`], { base: app });
    expect([...warnings]).toEqual([]);
    const files: string[] = [...fileList];
    expect(files.filter((path) => /onnxruntime|\/types\/|\/docs\//.test(path))).toEqual([
      `node_modules/chipmux/dist/onnxruntime/${process.arch}/libchipmux-ort.so.1`,
    ]);
    const deployed = scratchFolder();
    for (const path of files) cpSync(join(app, path), join(deployed, path));
    await expectToWork(`${deployed}/main.mjs`, deployed);
  },
);

test("an installation without koffi's binary says so", async () => {
  const folder = scratchFolder();
  for (const path of ["main.mjs", "application.mjs", "node_modules/chipmux"])
    cpSync(join(app, path), join(folder, path), { recursive: true, filter: (file) => !file.includes("onnxruntime") });
  const { stderr } = await runNode([`${folder}/main.mjs`]);
  expect(stderr).toMatch(/ChipmuxError.*cannot load @koromix\/koffi[\s\S]*without --omit=optional/);
});

test("Jest runs it as an ES module", async () => {
  cpSync("test/interop/probes/under-jest.mjs", `${app}/jest.test.mjs`);
  const jest = [peer("app-tools", "node_modules/jest/bin/jest.js"), "--config", JSON.stringify({ rootDir: app })];
  const fpgas = simulate("cpu");
  addFpgas(fpgas, 2);
  const env = { EXPECTED: JSON.stringify(resultsIn(app)), FPGA_ROOT: fpgas.root };
  const { stderr } = await runNode(
    ["--experimental-vm-modules", ...jest, "jest.test", "--no-cache", "--testTimeout=120000"],
    env,
  );
  expect(stderr).toContain("3 passed, 3 total");
});

test("Vitest runs it in a realm of its own", async () => {
  const check = `import { useChipmux } from "../application.mjs";
    test("it runs", async () => expect(await useChipmux()).toEqual(${JSON.stringify(resultsIn(app))}), 120_000);`;
  mkdirSync(`${app}/vitest`);
  writeFileSync(`${app}/vitest/realm.spec.mjs`, check);
  const vitest = [resolve("node_modules/vitest/vitest.mjs"), "run", "--root", `${app}/vitest`];
  const { stdout } = await runNode([...vitest, "--globals", "--pool=vmForks"], { NO_COLOR: "1" });
  expect(stdout).toMatch(/Tests +1 passed/);
});
