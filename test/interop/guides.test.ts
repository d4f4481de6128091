import { mkdirSync, readdirSync, symlinkSync } from "node:fs";
import { dirname, resolve } from "node:path";
import { expect, test } from "vitest";
import { simulate, type TestHost } from "../support/host.js";
import { blocksOf, Reader, type Reading } from "../support/reader.js";
import { downloadDistilgpt2, downloadMiniLM } from "./downloads.js";
import { installApp } from "./installed.js";
import { offline, PROGRAM_CACHE, peer, rayPython, xlaCpu } from "./peers.js";
import { IMAGE, installPodman, KEEP_MEMLOCK, makeRealNodes } from "./podman.js";
import { startCron, startSystemd, withServices } from "./workstation.js";

// Each test follows one page with the packed package. The lab's guide is followed in test/cli/, and Backend.AI's beside
// the agent's other tests.

const JOB_ID = "[a-z0-9]{7}";
const ON_XLA = `CHIPMUX_PJRT_PLUGIN=${xlaCpu()} CHIPMUX_CACHE_DIR=${PROGRAM_CACHE}`;

interface Desk extends Reading {
  /** Further folders for `PATH`. */
  programs?: string[];
  shell?: string[];
}

/** A user whose home is a project with chipmux installed. */
function sitDown(host: TestHost, page: string, { programs = [], shell = offline("bash"), ...reading }: Desk = {}) {
  const home = `${host.root}/home`;
  installApp(home);
  const PATH = [`${home}/node_modules/.bin`, ...programs, host.env.PATH].join(":");
  return new Reader(
    page,
    host.spawn(shell, { env: { HOME: home, PATH, npm_config_update_notifier: "false" } }),
    reading,
  );
}

/** Stands for a step of the page that downloads. */
function provide(host: TestHost, name: string, source: string): void {
  const path = `${host.root}/home/${name}`;
  mkdirSync(dirname(path), { recursive: true });
  symlinkSync(resolve(source), path);
}

test("a block is left out only for a download, for hardware or for a manager", () => {
  const pages = readdirSync("docs/guides").map((name) => `docs/guides/${name}`);
  const reasons = ["README.md", ...pages].flatMap(blocksOf).flatMap(({ notRun }) => notRun ?? []);
  expect(new Set(reasons)).toEqual(
    new Set([
      "install.test.ts does",
      "it downloads",
      "it needs a Backend.AI manager",
      "it needs a Cloud TPU",
      "it needs a TPU or a GPU",
    ]),
  );
  // A new guide needs a test too.
  expect(pages).toHaveLength(8);
});

test("the README", async () => {
  const host = simulate("cpu");
  const reader = sitDown(host, "README.md", {
    samples: { dbstamj: JOB_ID, jjy27z2: JOB_ID, "1s": "\\w+s", "2s": "\\w+s" },
  });
  await reader.toTheEnd();
});

test("sharing a host, with real Jupyter, conda, cron and systemd", async () => {
  const host = simulate("cpu");
  const samples = { 19: "[1-9]\\d*" };
  const programs = [peer("workstation", "bin")];
  const reader = sitDown(host, "docs/guides/sharing.md", { samples, programs, shell: withServices(host) });
  const eventually = (command: string) => expect.poll(() => reader.type(`${command} || true`), { timeout: 60_000 });
  host.write(".jupyter/jupyter_server_config.py", "c.ServerApp.allow_root = True");
  provide(host, ".conda/envs/myenv", peer("workstation", "."));

  expect(await reader.through("jupyter lab")).toMatch(/^hello$/m);
  await eventually("chipmux logs lab").toContain("/lab?token=");
  await reader.through("kernel.json");
  const cell = { cell_type: "code", id: "a", metadata: {}, outputs: [], execution_count: null };
  const cells = [{ ...cell, source: "!echo $CHIPMUX_DEVICES > seen" }];
  host.write("a.ipynb", JSON.stringify({ nbformat: 4, nbformat_minor: 5, metadata: {}, cells }));
  expect(await reader.type("jupyter execute --kernel_name=one-chip a.ipynb; cat seen")).toMatch(/^tpu:\d$/m);
  await eventually("chipmux queue").not.toContain("ipykernel");

  await reader.through("crontab");
  await reader.type(startCron);
  await eventually("chipmux logs nightly").toContain("saved step 30");

  await reader.type(`${startSystemd}\necho -1000 > checkpoint.txt`);
  await reader.through("train.service");
  await eventually("chipmux jobs train").toContain("running");
  await reader.type("sleep 2; systemctl --user stop train");
  expect(Number(host.linesOf("checkpoint.txt")[0])).toBeGreaterThan(-1000);
  await reader.type("systemctl --user start train");
  await eventually("chipmux cancel train").toContain("Cancelled");
  // One that was to be restarted would be "activating".
  await eventually("systemctl --user is-active train").toMatch(/^(failed|inactive)$/m);
  await reader.toTheEnd();
});

test("why a job is on the CPU, with real JAX", async () => {
  const host = simulate("cpu");
  provide(host, ".venv", peer("jax", "."));
  const reader = sitDown(host, "docs/guides/on-the-cpu.md", { samples: { "/home/ada/.venv": "\\S+" } });
  await reader.toTheEnd();
});

test("running on a slice, with real Ray and JAX", async () => {
  const host = simulate("cpu");
  provide(host, "slice-env", dirname(dirname(rayPython())));
  const reader = sitDown(host, "docs/guides/slices.md");
  await reader.type("mkdir project; cd project");
  await reader.toTheEnd();
});

test("giving devices to a container, with real Podman", async () => {
  const host = simulate("v6e-8");
  makeRealNodes(host);
  await installPodman(host);
  const adapt = (commands: string) =>
    commands
      .replace(/(--ulimit \S+ --network host )?docker.io\/library\/busybox/g, `${KEEP_MEMLOCK} ${IMAGE}`)
      .replace("sudo chipmux cdi --output ", `chipmux cdi --output ${host.root}`);
  const reader = sitDown(host, "docs/guides/containers.md", { adapt, shell: ["bash"] });
  expect(await reader.through("cancel server")).toMatch(/running +tpu:\S+ .*podman run/);
  expect(await reader.toTheEnd()).toMatch(/--device=\S+\/dev\/vfio\/9 [\s\S]*^2\n9\nvfio$/m);
  expect((await host.queue()).leases).toEqual([]);
});

test("serving a model, on the CPU and on XLA", async () => {
  const host = simulate("cpu");
  const reader = sitDown(host, "docs/guides/serving.md");
  provide(host, "minilm", downloadMiniLM());
  provide(host, "node_modules/@huggingface/tokenizers", "node_modules/@huggingface/tokenizers");
  await reader.toTheEnd();

  const ask = (text: string) =>
    reader.type(`curl -s --retry 20 --retry-delay 1 --retry-connrefused "localhost:8000/?text=${text}"`);
  await reader.type(`${ON_XLA} node serve.mjs pjrt:0 > /dev/null &`);
  const embedding: number[] = JSON.parse(await ask("hello+world"));
  expect(embedding).toHaveLength(384);
  expect(embedding[0]).toBeCloseTo(-0.0345, 3);
  const atOnce = await reader.type(
    'curl -s --parallel "localhost:8000/?text=hello+world&[1-20]" 2> /dev/null | uniq -c',
  );
  expect(atOnce).toMatch(/^ *20 \[-0\.034.*\n$/);
  expect(await ask("word+".repeat(600))).toContain("at most 512 tokens");
});

test("training a model, on the CPU and on XLA", async () => {
  const host = simulate("cpu");
  const samples = { 9214: "[1-9]\\d*", 18570: "[1-9]\\d*" };
  const reader = sitDown(host, "docs/guides/training.md", { samples });
  provide(host, "distilgpt2", downloadDistilgpt2());
  provide(host, "node_modules/@huggingface/tokenizers", "node_modules/@huggingface/tokenizers");
  expect(await reader.toTheEnd()).toMatch(/saved step (\d+)\n[\s\S]*starting at step \1\n/);
  expect(await reader.type(`${ON_XLA} node train.mjs pjrt:0`)).toContain("step 300: loss 0.1");
});
