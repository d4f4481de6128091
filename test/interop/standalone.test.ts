import { execFileSync } from "node:child_process";
import { appendFileSync, existsSync, mkdirSync, readFileSync, statSync, symlinkSync } from "node:fs";
import { build } from "esbuild";
import { expect, test } from "vitest";
import { packStandalone } from "../../src/export/standalone/pack.js";
import { simulate } from "../support/host.js";
import { MODELS } from "../support/models.js";

function unpack(archive: string, folder: string): string {
  mkdirSync(folder);
  execFileSync("tar", ["-xzf", archive, "-C", folder]);
  return `${folder}/chipmux`;
}

test("the archive leases and computes on a host with no Node", async () => {
  const host = simulate("v6e-8");
  const { path } = await packStandalone({ env: { CHIPMUX_CACHE_DIR: `${host.root}/cache` } });
  const top = unpack(path, `${host.root}/a folder`);
  symlinkSync(`${top}/bin/chipmux`, `${host.root}/home/linked`);
  const withoutNode = ["bwrap", "--dev-bind", "/", "/", "--ro-bind", "/dev/null", process.execPath];
  const script = `
    if "$0" --version; then exit 9; fi
    ./linked run --chips 2 python3 -c 'import sitecustomize; print(sitecustomize.__file__)'
    ./linked hold --for 1m --json
    ./linked infer "$1" --runs 10`;
  const model = host.write("double.onnx", MODELS.double);
  const { stdout, code } = await host.spawn([...withoutNode, "sh", "-ec", script, process.execPath, model]).finish();
  expect(stdout).toContain(`${top}/python/chipmux/`);
  expect(stdout).toContain('"tpu:0"');
  expect(stdout).toContain("10 runs");
  expect(code).toBe(0);
  expect(readFileSync(`${top}/node/LICENSE`, "utf8")).toContain("Node.js");
  expect(existsSync(`${top}/docs/reference/commands.md`)).toBe(true);
});

test("an archive is named by its contents, and packs itself again", async () => {
  const host = simulate("cpu");
  const env = { CHIPMUX_CACHE_DIR: `${host.root}/cache` };
  const first = await packStandalone({ lean: true, env });
  const { ino } = statSync(first.path);
  const top = unpack(first.path, `${host.root}/unpacked`);
  expect(["docs", "examples", "dist/types"].filter((path) => existsSync(`${top}/${path}`))).toEqual([]);

  // Beside the installation's own folders, so that it is not packed.
  const packer = `${top}/src/common/pack.mjs`;
  await build({
    entryPoints: ["src/export/standalone/pack.ts"],
    outfile: packer,
    bundle: true,
    platform: "node",
    format: "esm",
  });
  const script = `import("${packer}").then((m) => m.packStandalone({ lean: true })).then(({ hash }) => console.log(hash))`;
  const hashOf = async () => (await host.spawn([`${top}/node/bin/node`, "-e", script], { env }).finish()).stdout.trim();
  expect(await hashOf()).toBe(first.hash);
  expect(statSync(first.path).ino).toBe(ino);

  appendFileSync(`${top}/dist/index.js`, "\n");
  const changed = await hashOf();
  expect(changed).toMatch(/^[0-9a-f]{20}$/);
  expect(changed).not.toBe(first.hash);
});

test("a cache that cannot be written is named", async () => {
  const file = simulate("cpu").write("file", "");
  await expect(packStandalone({ env: { CHIPMUX_CACHE_DIR: file } })).rejects.toThrow(`cannot pack chipmux in ${file}`);
});
