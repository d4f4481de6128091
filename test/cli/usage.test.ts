import { readdirSync, readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { expectRefusal, simulate } from "../support/host.js";

test("every command has help, and every flag is in the manual", async () => {
  const host = simulate("cpu");
  const pages = readdirSync("docs/reference");
  const manual = pages.map((page) => readFileSync(`docs/reference/${page}`, "utf8")).join("");
  const commandsOf = async (group: string) =>
    ((await host.chipmux(`${group}--help`)).stdout.match(/(?<=^ {2})\w[\w-]*(?= {2})/gm) ?? []).map(
      (name) => group + name,
    );
  const names = [...(await commandsOf("")), ...(await commandsOf("slice "))];
  expect(names).toEqual(expect.arrayContaining(["run", "container-args", "slice run"]));
  for (const name of names) {
    const { code, stdout } = await host.chipmux(`${name} --help`);
    expect([code, stdout]).toEqual([0, expect.stringContaining(`Usage: chipmux ${name}`)]);
    for (const [flag] of stdout.matchAll(/--(?!help)[a-z-]+/g))
      expect(manual.includes(flag), `${name} ${flag}`).toBe(true);
  }
});

test.each([
  ["frobnicate", 2, /no command "frobnicate"/],
  ["ls --colour", 2, /no option --colour/],
  ["ls extra", 2, /did not expect "extra"/],
  ["ls --kind gpu", 2, /Use tpu, ve, mblt, cuda or cpu/],
  ["run", 2, /no command to run/],
  ["run --chips -- true", 2, /--chips needs a value/],
  ["run --chips 3 -- true", 2, /3 tpu devices cannot work together\n.*1, 2, 4 or 8/],
  ["run --chips 9 -- true", 2, /9 tpu devices asked for, but this host has 8/],
  ["run --chips 0 -- true", 2, /not a whole number from 1/],
  ["run --chips 1.5 -- true", 2, /not a whole number from 1/],
  ["run --devices tpu:8 -- true", 2, /there is no tpu:8\n.*tpu:0 to tpu:7/],
  ["run --devices 0 -- true", 2, /not a device id/],
  ["run --devices tpu:1,tpu:2 -- true", 2, /cannot work together\n.*tpu:0,tpu:1/],
  ["run --devices tpu:0,cpu:0 -- true", 2, /one kind of device/],
  ["run --devices tpu:0 --chips 2 -- true", 2, /2 chips were asked for, but 1 device named/],
  ["run --kind ve -- true", 2, /no ve device/],
  ["run --wait soon -- true", 2, /not a duration/],
  ["run --wait 1m --no-wait -- true", 2, /contradicts/],
  ["run --timeout 0 -- true", 2, /at once/],
  ["run --chips 4 --join-slice -- true", 2, /all 8 chips/],
  ["run --adopt -- true", 2, /nothing to adopt/],
  ["run --detach --chips 3 -- true", 2, /cannot work together/],
  ["run -- no-such-program", 127, /command not found: no-such-program/],
  ["run -- /etc/passwd", 126, /cannot be executed/],
  ["hold --for 0", 2, /end time/],
  ["hold --for 100d", 2, /too long/],
  ["who tpu:99", 2, /there is no tpu:99/],
  ["free", 2, /needs the devices/],
  ["cancel nobody", 2, /no job or lease has the id or name/],
  ["logs ../../etc/passwd", 2, /no job or lease/],
  ["logs", 2, /no detached job/],
  ["cancel --all abc", 2, /either ids or --all/],
  ["jobs --state asleep", 2, /no state "asleep"\n.*timedOut/],
  ["jobs --since 2026-02-30", 2, /not a time/],
  ["usage --user no-such-person", 2, /no user/],
  ["usage --since 1h --until 2h", 2, /ends before it begins/],
  ["usage --kind gpu", 2, /Use tpu, ve/],
  ["jobs ,", 2, /an id is empty/],
  ["wait", 2, /needs a job's id/],
  ["run --after nobody -- true", 2, /no job or lease/],
  ["run --name a,b -- true", 2, /no comma/],
  ["run --retries 101 -- true", 2, /at most 100/],
  ["batch missing.txt", 2, /no such file/],
  ["slice info v6e-3", 2, /Try v6e-1 or v6e-4/],
  ["slice", 2, /chipmux slice info v6e-16/],
  ["compile net.mlir", 2, /needs a program and a TPU type/],
  ["compile missing.mlir --for v6e-8", 1, /no such file/],
  ["conform ve:0", 2, /there is no ve:0/],
  ["sim v6e-3", 2, /Try v6e-1 or v6e-4/],
  ["sim abacus", 2, /neither a simulated host nor a file/],
])("chipmux %s", async (args, code, message) => {
  const host = simulate("v6e-8");
  expectRefusal(await host.chipmux(args), code, message);
  await expect.poll(() => host.processes()).toEqual([]);
});

test("on a terminal a table is coloured and cut to fit, unless NO_COLOR is set", async () => {
  const host = simulate("v5e-1");
  await host.occupy("");
  const shell = await host.terminal();
  shell.type("stty cols 80; chipmux ls; echo plain-$?; NO_COLOR=1 chipmux ls; echo done-$?\n");
  await shell.shows(/done-0/);
  const [coloured, plain = ""] = shell.stdout.split("plain-0");
  expect(coloured).toContain("\x1b[36mleased");
  expect(plain).not.toContain("\x1b");
  expect(plain.match(/tpu:0.*…/)?.[0]).toHaveLength(80);
});

test("with --json a failure is JSON on stdout", async () => {
  expect(await simulate("v6e-8").json("who tpu:9")).toEqual({
    schema: 1,
    error: { code: "NO_SUCH_DEVICE", message: "there is no tpu:9", fix: expect.stringContaining("tpu:7") },
  });
});

test("the command's own flags are left to it, with or without --", async () => {
  const { stdout } = await simulate("v6e-8").chipmux("run --chips=ALL printf %s, --help --json -- x");
  expect(stdout).toBe("--help,--json,--,x,");
});

test("slice info describes a type by any of its names", async () => {
  const expected = {
    schema: 1,
    type: "v4-32",
    generation: "v4",
    chips: 16,
    hosts: 4,
    chipsPerHost: 4,
    topology: "2x2x4",
  };
  expect(await simulate("cpu").json("slice info V4-2x2x4")).toEqual(expected);
});

test("the kind is never guessed", async () => {
  expectRefusal(await simulate("mixed").chipmux("run", ["true"]), 2, /--kind tpu, --kind ve or --kind mblt/);
  expectRefusal(await simulate("cpu").chipmux("run", ["true"]), 2, /no accelerator\n.*--kind cpu/);
});

test("a CHIPMUX_ROOT that is no folder is an error, not the real host", async () => {
  expectRefusal(await simulate("cpu").chipmux("ls", [], { env: { CHIPMUX_ROOT: "/nowhere" } }), 2, /not a folder/);
});
