import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { ordinaryUser } from "../support/abilities.js";
import { simulate } from "../support/host.js";
import { Reader } from "../support/reader.js";

const GUIDE = "docs/guides/lab.md";

const asRehearsed = (commands: string) =>
  commands.replaceAll("sudo ", "").replace(/ \/(etc|var)\//g, " $CHIPMUX_ROOT/$1/");

test("every command of the lab's guide works, in order, as its rehearsal says to type it", async () => {
  const host = simulate("v6e-8");
  // In a rehearsal, the simulated host belongs to whoever has opened it.
  for (const folder of ["/etc", "/var"]) host.tree.folder(folder, 0o777);
  const besideSlurm = [...readFileSync(GUIDE, "utf8").matchAll(/^\| `.*` \| `(chipmux .*)` \|$/gm)];
  expect(besideSlurm).toHaveLength(18);

  const reader = new Reader(GUIDE, host.spawn(["bash"], ordinaryUser), { adapt: asRehearsed });
  const printed = (await reader.toTheEnd()) + (await reader.type(besideSlurm.map(([, ours]) => ours).join("\n")));
  expect(printed).not.toMatch(/warning/);
  expect(printed).toMatch(/1 job in .*: 1 succeeded, 0 failed\. 3 had succeeded before/);
  expect(printed).toMatch(/Default time +8h\n +Longest time +2d\n +Most devices .*\n +Order +users take turns/);
  expect(host.linesOf("../etc/chipmux/pool")).toEqual(["!tpu:7"]);
  expect((await host.jobs("train", ordinaryUser))[0]?.log).toBeDefined();
  expect(await reader.type("ls $CHIPMUX_ROOT/var/lib/chipmux")).toMatch(/^chipmux-history-\d+\n$/);
});
