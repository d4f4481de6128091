import { existsSync } from "node:fs";
import { describe, expect, test } from "vitest";
import { simulate } from "../support/host.js";
import { Tmux } from "../support/tmux.js";
import { peer } from "./peers.js";

const BASH = "bash --norc --noprofile";
const LOAD_BASH = 'eval "$(chipmux completion bash)"; PS1="tab> "';
const zsh = () => `${peer("shells", "bin/zsh")} -f`;
const COMPINIT = "autoload compinit; compinit -u -D; bindkey -e";

/** How each is started and set up. `learn` teaches it the flags of a program that is run as a job. */
const SHELLS: Record<string, () => { start: string; setup: string; learn?: string }> = {
  bash: () => ({ start: BASH, setup: LOAD_BASH }),
  "bash with bash-completion": () => ({
    start: BASH,
    setup: `. ${peer("shells", "share/bash-completion/bash_completion")}; ${LOAD_BASH}`,
    learn: "complete -W --its-own trainer",
  }),
  zsh: () => ({
    start: zsh(),
    setup: `${COMPINIT}; eval "$(chipmux completion zsh)"; PS1="tab> "`,
    learn: "compdef 'compadd -- --its-own' trainer",
  }),
  "zsh, from a file": () => ({
    start: zsh(),
    setup: `mkdir ../fn; chipmux completion zsh > ../fn/_chipmux; fpath+=($PWD/../fn); ${COMPINIT}; PS1="tab> "`,
  }),
  fish: () => ({
    start: `${peer("shells", "bin/fish")} --no-config`,
    setup:
      "set fish_autosuggestion_enabled 0; chipmux completion fish | source; function fish_prompt; echo 'tab> '; end",
    learn: "complete -c trainer -l its-own",
  }),
};

const NAMES = ['a $(touch oops) `touch oops`; * \\ it\'s "!x" é', "b:1=2@3 $(touch oops)"];

describe.each(Object.entries(SHELLS))("in %s", (_, describeShell) => {
  async function open() {
    const { start, setup, learn } = describeShell();
    const host = simulate("v5e-4");
    host.tree.file("/run/bin/trainer", "#!/bin/sh\n", 0o755);
    host.write("sweep file.txt", "");
    host.write("swept/log", "");
    const terminal = new Tmux(host, 250, 40);
    terminal.send(`cd home; HOME=${host.root} TERM=screen exec ${start}`, "Enter");
    terminal.send("-l", "--", `${setup}; ${learn ?? "true"}\n`);
    await expect.poll(terminal.screen).toMatch(/^tab>\s*$/m);
    /** Types on a clear screen. */
    const type = async (text: string) => {
      terminal.send("C-e", "C-u", "C-l");
      await expect.poll(() => terminal.screen().trim()).toBe("tab>");
      terminal.send("-l", "--", `chipmux ${text}`);
    };
    /** The screen then has that line and nothing else. The `.` that follows shows whether a space was added. */
    const completes = async (typed: string, line: string) => {
      await type(`${typed}\t.`);
      await expect.poll(() => terminal.screen().trim()).toBe(`tab> chipmux ${line}.`);
    };
    return { host, terminal, type, completes, knowsOthers: learn !== undefined };
  }

  test("Tab completes commands, flags, devices, files and a job's command", async () => {
    const { terminal, type, completes, knowsOthers } = await open();
    await completes("sli", "slice ");
    await completes("slice run --per", "slice run --per-chip ");
    await completes("ls --kind=tp", "ls --kind=tpu ");
    await completes("who t", "who tpu:");
    await completes("run --devices=tpu:0,tpu:1,tpu:2,", "run --devices=tpu:0,tpu:1,tpu:2,tpu:3 ");
    await completes("free tpu:0 tpu:1 tpu:3 tpu:", "free tpu:0 tpu:1 tpu:3 tpu:2 ");
    await completes("batch swee", "batch sweep\\ file.txt ");
    await completes("batch --logs=sw", "batch --logs=swept/");
    await completes("run --devices=tpu:0 -- traine", "run --devices=tpu:0 -- trainer ");
    await completes("run -- cat swee", "run -- cat sweep\\ file.txt ");
    if (knowsOthers)
      await completes("run --devices tpu:0 -- trainer --its", "run --devices tpu:0 -- trainer --its-own ");
    await completes("frobnicate sw", "frobnicate sw");

    await type("ls --kind tp --json");
    terminal.send(...Array(" --json".length).fill("Left"), "Tab");
    await expect.poll(terminal.screen).toMatch(/^tab> chipmux ls --kind tpu +--json\s*$/);
  });

  test("a job's name and command stay text", async () => {
    const { host, terminal, type } = await open();
    const command = ["sh", "-c", "sleep 100 # $(touch oops) \x1b]2;oops\x07"];
    const start = (name: string) => host.chipmux(["run", "--detach", "--name", name], command);
    for (const [name, typed] of [
      [NAMES[0], "a\\ "],
      [NAMES[0], "'a "],
      [NAMES[0], '"a '],
      [NAMES[1], "b:1="],
    ] as [string, string][]) {
      const id = (await start(name)).stdout.trim();
      await type(`cancel ${typed}\t\n`);
      await expect.poll(terminal.screen).toContain(`Cancelled ${id}`);
    }
    await type("logs \t\t");
    await expect.poll(terminal.screen).toContain("cancelled: sh -c 'sleep 100 # $(touch oops) \\x1b]2;oops\\x07'");
    expect(existsSync(`${host.root}/home/oops`)).toBe(false);
  });
});
