import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { addFpgas, FPGA_PLUGIN } from "../support/extra-devices.js";
import { expectRefusal, simulate } from "../support/host.js";

test("the example vendor works in every command", async () => {
  expect(readFileSync(FPGA_PLUGIN, "utf8").split("\n").length).toBeLessThan(100);
  const host = simulate("cpu");
  addFpgas(host, 4);
  host.env.CHIPMUX_PLUGINS = ` ${FPGA_PLUGIN}, `;
  expect((await host.ls()).devices[0]).toMatchObject({ id: "fpga:0", readings: { temperatureCelsius: 41.5 } });

  const holder = await host.open("/dev/fpga0");
  expect((await host.jobEnv("--chips 2")).FPGA_VISIBLE_CARDS).toBe("2,3");
  expectRefusal(await host.chipmux("run --chips 3", ["true"]), 2, /Ask for 1 or 2/);
  expect((await host.chipmux("who")).stdout).toContain(String(holder.pid));
  expect((await host.json("free fpga:0 --yes")).stopped).toHaveLength(1);
  expect((await host.json("hold --chips 2")).devices).toEqual(["fpga:0", "fpga:1"]);
  expect((await host.json(`batch ${host.write("jobs", "test $FPGA_VISIBLE_CARDS")}`)).succeeded).toBe(1);
  await host.chipmux("capture");
  expect((await host.chipmux("sim chipmux-capture.json")).stdout).toMatch(/fpga:3 .* 42°C/);
});

test("a plugin can be a CommonJS package, which a job finds from any folder", async () => {
  const host = simulate("cpu");
  const device = '{ model: "Abacus", nodes: [], lockFile: "/run/bin/chipmux" }';
  host.write("node_modules/abacus/package.json", "{}");
  host.write(
    "node_modules/abacus/index.js",
    `module.exports = { apiVersion: 1, kind: "abacus", discover: () => [${device}], attach: () => ({ env: {} }) }`,
  );
  const nested = ["sh", "-c", "cd /; chipmux run printenv CHIPMUX_DEVICES"];
  expect((await host.chipmux("run", nested, { env: { CHIPMUX_PLUGINS: "abacus" } })).stdout).toBe("abacus:0\n");
});

test.each([
  { looks: 2, code: 0 },
  { looks: Infinity, code: 75 },
])("with --no-wait, an opener that stays for $looks looks gives exit code $code", async ({ looks, code }) => {
  const host = simulate("cpu");
  host.write(
    "abacus.mjs",
    `let looks = 0;
    export default { apiVersion: 1, kind: "abacus", attach: () => ({ env: {} }),
      discover: () => [{ model: "Abacus", nodes: [], lockFile: "/run/bin/chipmux" }],
      holders: () => (looks++ < ${looks} ? [{ pid: process.ppid }] : []) };`,
  );
  host.env.CHIPMUX_PLUGINS = "abacus.mjs";
  expect(await host.chipmux("run --no-wait", ["true"])).toMatchObject({ code });
});

const vendorWith = (members: string) =>
  `export default { apiVersion: 1, kind: "bad", timeoutMs: 200, discover: () => [], attach: () => ({ env: {} }), ${members} };`;

test.each([
  ["throws", vendorWith("discover() { throw new Error('no luck'); }"), /bad: finding devices failed: no luck/],
  ["never answers", vendorWith("discover: () => new Promise(() => setInterval(() => {}, 50))"), /no answer within/],
  ["spins", vendorWith("discover() { for (;;); }"), /timed out/],
  ["returns nonsense", vendorWith("discover: () => [{ model: 1 }]"), /0\.model/],
  ["is from the future", vendorWith("apiVersion: 2"), /not a vendor \(apiVersion/],
  ["takes a built-in kind", vendorWith("kind: 'tpu'"), /"tpu" is taken/],
  ["does not parse", "export default {", /was not loaded/],
])("a plugin that %s costs only a warning", async (_name, source, warning) => {
  const host = simulate("v5e-4");
  host.write("bad.mjs", source);
  host.env.CHIPMUX_PLUGINS = "bad.mjs";
  const { devices, warnings } = await host.ls();
  expect([devices.length, warnings]).toEqual([4, [expect.stringMatching(warning)]]);
  expect((await host.jobEnv("")).CHIPMUX_DEVICES).toBe("tpu:0");
});
