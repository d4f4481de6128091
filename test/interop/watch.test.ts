import { execFileSync } from "node:child_process";
import { expect, test } from "vitest";
import { sum } from "../../src/common/collections.js";
import type { DeviceList } from "../../src/index.js";
import { WatchedHost } from "../support/watched-host.js";
import { offline, peer, probe, startMounted, words } from "./peers.js";

const GIB = 2 ** 30;

test.each([
  { profile: "v6e-8", chips: 8, perChip: 1, dutyRows: 8 },
  { profile: "v5p-8", chips: 4, perChip: 1, dutyRows: 4 },
  { profile: "v3-8", chips: 4, perChip: 2, dutyRows: 4 },
  { profile: "7x", chips: 4, perChip: 2, dutyRows: 8 },
])("tpu-info and ls read the same from one server on $profile", async ({ profile, chips, perChip, dutyRows }) => {
  const server = words(peer("jax"), probe("metrics_server"), `${chips * perChip}`, `${dutyRows}`);
  const script = `
    chipmux run --chips all -- ${server} >/tmp/log &
    until grep -qs serving /tmp/log || ! kill -0 $!; do sleep 0.1; done
    for try in 1 2 3 4 5; do chipmux ls --json >/tmp/ls; grep -q 'no answer' /tmp/ls || break; done
    tr -d '\\n' </tmp/ls; echo
    ${peer("jax", "bin/tpu-info")}`;
  const { stdout, stderr } = await startMounted(profile, script).finish();
  const [listing = "", ...table] = stdout.split("\n");
  const theirs = [...table.join("\n").matchAll(/([\d.]+) GiB \/ [\d.]+ GiB\W+([\d.]+)%/g)];
  expect(theirs, stderr).toHaveLength(chips * perChip);

  const { devices }: DeviceList = JSON.parse(listing);
  const ofChip = (chip: number, column: number) =>
    sum(theirs.slice(chip * perChip, (chip + 1) * perChip).map((row) => Number(row[column])));
  expect(devices.map(({ readings }) => readings)).toEqual(
    devices.map((_, chip) => ({
      memoryUsedBytes: ofChip(chip, 1) * GIB,
      utilization: expect.closeTo(ofChip(chip, 2) / perChip / 100, 6),
    })),
  );
});

test("promtool accepts what serve gives, with every metric present and a label to escape", async () => {
  const host = new WatchedHost("mixed");
  const vendor = `export default { apiVersion: 1, kind: "odd", attach: () => ({ env: {} }),
    discover: () => [{ model: 'a "b" \\\\ c\\nd 칩', nodes: [] }] }`;
  await host.serve({ memory: { 0: GIB }, duty: { 0: 50 } }, "--devices tpu:0 --timeout 1h");
  await host.enqueue("--kind tpu --chips all");
  const server = host.start("serve --port 0", [], { env: { CHIPMUX_PLUGINS: host.write("odd.mjs", vendor) } });
  const [url] = await server.shows(/http:\S+/);
  let page = "";
  await expect.poll(async () => (page = await (await fetch(url)).text())).toContain("utilization_ratio{");
  expect(page).toContain(String.raw`model="a \"b\" \\ c\nd 칩"`);
  expect(page.match(/^# TYPE/gm)).toHaveLength(21);

  const [file, ...args] = offline(peer("prometheus", "usr/bin/promtool"), "check", "metrics");
  const check = (input: string) => execFileSync(file, args, { input, encoding: "utf8", stdio: "pipe" });
  expect(check(page)).toBe("");
  expect(() => check(page.replaceAll("_seconds", "_milliseconds"))).toThrow(/base unit/);
});
