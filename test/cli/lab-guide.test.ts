import { readFileSync } from "node:fs";
import { expect } from "vitest";
import { testWith, twoUsers } from "../support/abilities.js";
import { simulate } from "../support/host.js";

testWith(twoUsers)("every command of the lab's guide works, in order, as its rehearsal says to type it", async () => {
  const host = simulate("v6e-8");
  const guide = readFileSync("docs/guides/lab.md", "utf8");
  const blocks = [...guide.matchAll(/^```sh\n(.*?)^```/gms)].map(([, block]) => block);
  const beside = [...guide.matchAll(/^\| `.*` \| `(chipmux .*)` \|$/gm)].map(([, command]) => command);
  expect([blocks.length, beside.length]).toEqual([6, 18]);
  for (const name of ["prepare.py", "train.py", "report.sh"]) host.write(name, "");
  host.write("long.sh", "sleep 600");
  const script = [...blocks, ...beside]
    .join("\n")
    .replaceAll("sudo ", "")
    .replace(/ \/(etc|var)\//g, " $CHIPMUX_ROOT/$1/");

  const { code, stdout, stderr } = await host.spawn(["bash", "-exo", "pipefail", "-c", script]).finish();
  expect(code, stderr).toBe(0);
  expect(stderr).not.toMatch(/warning/);
  expect(stdout).toMatch(/1 job in .*: 1 succeeded, 0 failed\. 3 had succeeded before/);
  expect(stdout).toMatch(/Default time +8h\n +Longest time +2d\n +Most devices +no limit\n +Order +users take turns/);
  expect(host.linesOf("../etc/chipmux/pool")).toEqual(["!tpu:7"]);
  expect((await host.jobs("train"))[0]?.log).toBeDefined();
  expect(await host.spawn(["ls", `${host.root}/var/lib/chipmux`]).finish()).toMatchObject({
    stdout: "chipmux-history-0\n",
  });
});
