import { rmSync } from "node:fs";
import { expect, test } from "vitest";
import { simulate } from "../support/host.js";
import { Tmux } from "../support/tmux.js";
import { WatchedHost } from "../support/watched-host.js";

const GIB = 2 ** 30;

test("top shows everything in 80 × 24, follows the readings, and fits itself to each new size", async () => {
  const host = new WatchedHost("v6e-8");
  const job = await host.serve({ memory: { 0: 8 * GIB, 1: 8 * GIB }, duty: { 0: 0, 1: 0 } }, "--devices tpu:0,1");
  await host.open((await host.nodesOf(7))[0] as string);
  await host.enqueue(`--chips all --note ${"漢字".repeat(40)}\x1b[2J`);
  const terminal = new Tmux(host, 80, 24);
  terminal.send("chipmux top --interval 100ms", "Enter");
  await expect.poll(terminal.screen).toMatch(/^tpu:0 +leased +8\/32 GiB +0% .*▁ .*▃$/m);
  job.type('{"duty": {"0": 100, "1": 50}}\n');
  await expect.poll(terminal.screen).toMatch(/^tpu:0 .* 100% .*▁·*█+ /m);
  await expect.poll(terminal.screen).toMatch(/^\[0 .* 100%\]──\[2 free +\]──\[4 .*\n +║ +│ +│ +│\n\[1 .* 50%\]/m);

  const screen = terminal.screen();
  expect(screen).toMatch(/^Simulated · 8 × TPU v6e · Slice v6e-8, 2x4 · 5 free, 1 waiting/);
  expect(screen).toMatch(/^tpu:7 +busy +32 GiB +unknown/m);
  expect(screen).toMatch(/^\d+ +\S+ +tpu:0,1 .*node/m);
  expect(screen).toMatch(/waiting #1 +8 × tpu .*漢字.*\n(.*\n)*q quit · a reading/);

  terminal.resize(160, 40);
  await expect.poll(terminal.screen).toMatch(/^tpu:0 .{150,}\n(.*\n){36}q quit/m);
  terminal.resize(40, 8);
  await expect.poll(terminal.screen).toMatch(/^Simulated.*…\nDEVICE .*UTIL\n(tpu:.*\n){5}q quit · ↑↓ scroll \(1-7/);
  terminal.send("NPage", "NPage", "NPage");
  await expect.poll(terminal.screen).toMatch(/waiting #1/);
  terminal.resize(2, 2);
  terminal.resize(80, 24);
  await expect.poll(terminal.screen).toMatch(/^Simulated.*waiting\n/);
});

test.each([
  ["q", 0],
  ["C-c", 0],
  ["SIGTERM", 143],
  ["an error", 2],
])("the terminal is as it was after Ctrl-Z, and after %s", async (ending, exitCode) => {
  const host = simulate("v5e-4");
  const terminal = new Tmux(host, 80, 24);
  await expect.poll(terminal.screen).toContain("ready>");
  const before = terminal.modes();
  terminal.send("ln -s . link; CHIPMUX_ROOT=link chipmux top -i 100ms", "Enter");
  await expect.poll(terminal.screen).toContain("q quit");
  expect(terminal.modes().flags).not.toBe(before.flags);

  terminal.send("C-z");
  await expect.poll(terminal.screen).toMatch(/ready> ln -s.*Stopped/s);
  expect(terminal.modes()).toEqual(before);
  terminal.send('fg; echo "exit $?."', "Enter");
  await expect.poll(terminal.screen).toMatch(/tpu:3.*q quit/s);

  const top = host.processes().find(({ command }) => command.includes("chipmux.cjs top"));
  if (ending === "SIGTERM") process.kill(top?.pid as number, ending);
  else if (ending === "an error") rmSync(`${host.root}/link`);
  else terminal.send(ending);
  await expect.poll(terminal.screen).toMatch(new RegExp(`ready> ln -s.*exit ${exitCode}\\.`, "s"));
  expect(terminal.modes()).toEqual(before);
  if (ending === "an error") expect(terminal.screen()).toContain('CHIPMUX_ROOT is "link"');
});

test("top ends when its terminal goes away", async () => {
  const host = simulate("v5e-4");
  const terminal = new Tmux(host, 80, 24);
  terminal.send("exec chipmux top", "Enter");
  await expect.poll(terminal.screen).toContain("q quit");
  terminal.hangUp();
  await expect.poll(() => host.processes()).toEqual([]);
});
