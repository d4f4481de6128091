import { copyFileSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { resolve } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { shellJoin } from "../../src/common/text.js";
import { liveProcesses } from "../../src/host/processes.js";
import { Accelerator, saveSafetensors } from "../../src/index.js";
import { expectRefusal, installation, simulate, type TestHost } from "../support/host.js";
import type { Outcome, TestProcess } from "../support/process.js";
import { downloadDistilgpt2 } from "./downloads.js";
import { offline, PROGRAM_CACHE, peer, probe, xlaCpu } from "./peers.js";

const EXAMPLE = [process.execPath, resolve("examples/fine-tune/fine-tune.mjs")];
const TEXT = `A ferry left the island at six each morning, with the mail, two crates of eggs and whoever had woken in time.
The pilot, who had made the crossing for thirty years, said that he steered by the smell of the café on the other side.
Nobody believed him until the week when it closed, and he ran aground twice. 🦀\n`;
/** A GPT-2 of one narrow layer, for what does not need a real one. */
const TINY = `${installation}/tiny-gpt2`;
let distilgpt2: string;

beforeAll(async () => {
  distilgpt2 = downloadDistilgpt2();
  await writeTinyModel();
}, 600_000);

async function writeTinyModel(): Promise<void> {
  mkdirSync(TINY);
  for (const name of ["tokenizer.json", "tokenizer_config.json"])
    copyFileSync(`${distilgpt2}/${name}`, `${TINY}/${name}`);
  const config = JSON.parse(readFileSync(`${distilgpt2}/config.json`, "utf8"));
  writeFileSync(`${TINY}/config.json`, JSON.stringify({ ...config, n_layer: 1, n_head: 2, n_positions: 64 }));
  const shapes = {
    ...{ wte: [config.vocab_size, 4], wpe: [64, 4], ln_f: [4], "h.0.ln_1": [4], "h.0.ln_2": [4] },
    ...{ "h.0.attn.c_attn": [4, 12], "h.0.attn.c_proj": [4, 4], "h.0.mlp.c_fc": [4, 8], "h.0.mlp.c_proj": [8, 4] },
  };
  using cpu = new Accelerator("cpu:0");
  cpu.manualSeed(1);
  const weights = Object.entries(shapes).flatMap(([name, shape]) => [
    [`${name}.weight`, cpu.randn(shape)],
    ...(name.startsWith("w") ? [] : [[`${name}.bias`, cpu.randn(shape.slice(-1))]]),
  ]);
  await saveSafetensors(`${TINY}/model.safetensors`, Object.fromEntries(weights));
}

function hostWithText(): TestHost {
  const host = simulate("cpu");
  host.write("text.txt", TEXT);
  return host;
}

function start(host: TestHost, model: string, args: string): TestProcess {
  const env = { CHIPMUX_PJRT_PLUGIN: xlaCpu(), CHIPMUX_CACHE_DIR: PROGRAM_CACHE };
  return host.spawn(offline(...EXAMPLE, model, ...args.split(" ")), { env });
}

async function interrupted(job: TestProcess, signal: NodeJS.Signals): Promise<Outcome> {
  await expect.poll(() => job.stderr, { timeout: 200_000 }).toMatch(/step 1\//);
  process.kill(liveProcesses.descendants([job.pid])[0]?.pid as number, signal);
  return job.finish();
}

const lossesIn = (...runs: Outcome[]) =>
  runs.flatMap(({ stderr }) => Array.from(stderr.matchAll(/loss (\S+)/g), ([, loss]) => Number(loss)));

test("distilgpt2's losses are PyTorch's, when it is interrupted on the CPU and resumed on XLA", async () => {
  const host = hostWithText();
  const pytorch = host.spawn(
    offline(peer("torch"), probe("fine_tune"), "train", distilgpt2, ..."text.txt 5 2 16 0.001".split(" ")),
  );
  const args = "text.txt --steps 5 --batch 2 --length 16 --lr 0.001 --dropout 0 --tokens 4";
  const first = await interrupted(start(host, distilgpt2, args), "SIGINT");
  const second = await start(host, distilgpt2, `${args} --device pjrt:0`).finish();
  expect(first).toMatchObject({ code: 130, stdout: "", stderr: expect.stringMatching(/Saved step [123] /) });
  expect(second).toMatchObject({ code: 0, stdout: expect.stringMatching(/^A ferry left the island at six each./) });
  const { stdout, stderr } = await pytorch.finish();
  expect(stdout, stderr).not.toBe("");
  expect(lossesIn(first, second)).toEqual(JSON.parse(stdout).map((loss: number) => expect.closeTo(loss, 3)));
});

test("with dropout, a run that is stopped and resumed ends with the checkpoint and the sample of one that is not", async () => {
  const host = hostWithText();
  const args = "text.txt --batch 2 --length 8 --lr 0.1";
  const first = await interrupted(start(host, TINY, `${args} --steps 1000000`), "SIGTERM");
  const steps = `--steps ${lossesIn(first).length + 3}`;
  // The same text, as Windows may save it.
  const windows = `\ufeff${TEXT.replaceAll("\n", "\r\n")}`;
  writeFileSync(`${host.root}/home/text.txt`, windows);
  const [second, whole] = await Promise.all([
    start(host, TINY, `${args} ${steps}`).finish(),
    start(host, TINY, `${args} ${steps} --save-every 2 --checkpoint whole.safetensors`).finish(),
  ]);
  expect([first.code, second.code, second.stdout, lossesIn(first, second)]).toEqual([
    143,
    0,
    whole.stdout,
    lossesIn(whole),
  ]);
  expect(whole.stderr).toMatch(/Saved step 2 /);
  const contentOf = (name: string) => readFileSync(`${host.root}/home/${name}.safetensors`);
  expect(contentOf("checkpoint").equals(contentOf("whole"))).toBe(true);
});

test("a terminal gets a bar, and bad input gets a clear message and leaves the checkpoint", async () => {
  const host = hostWithText();
  const command = shellJoin(offline(...EXAMPLE, TINY, ..."text.txt --length 8 --steps 2".split(" ")));
  const { stdout } = await host.spawn(["script", "-qec", command, "/dev/null"]).done;
  expect(stdout).toMatch(/\r.\[Kstep 1\/2 .*█{12}░{12}\r.\[Kstep 2\/2 .*█{24}\r\nSaved step 2/);
  const saved = readFileSync(`${host.root}/home/checkpoint.safetensors`);

  host.write("empty.txt", " \n");
  host.write("other.txt", `${TEXT}The end.`);
  host.write("utf16.txt", Buffer.from(`\ufeff${TEXT}`, "utf16le"));
  host.write("bare-utf16.txt", Buffer.from("Hello", "utf16le"));
  const refusals = {
    "utf16.txt": /utf16.txt.*saved as UTF-8/,
    "bare-utf16.txt": /bare-utf16.txt.*saved as UTF-8/,
    "nowhere.txt": /Cannot read nowhere.txt/,
    "empty.txt": /empty.txt is empty/,
    "text.txt --steps many": /--steps must be a whole number/,
    "text.txt --length 65": /at most 64 tokens/,
    "word.txt --length 8": /has 1 of the 9 tokens/,
    "other.txt --length 4": /from a run with another text and --length 8/,
    [`text.txt --length 8 --checkpoint ${TINY}/model.safetensors`]: /is no checkpoint/,
    "text.txt --length 8 --checkpoint .": /is a folder/,
    "text.txt --length 8 --checkpoint no/such.safetensors": /missing or read-only/,
    "text.txt --length 8 --lr 1e30 --checkpoint wild.safetensors": /diverged at step 2/,
  };
  host.write("word.txt", "Hello");
  const refused = async ([args, message]: [string, RegExp]) =>
    expectRefusal(await start(host, TINY, args).finish(), 1, message);
  await Promise.all(Object.entries(refusals).map(refused));
  expect(saved.equals(readFileSync(`${host.root}/home/checkpoint.safetensors`))).toBe(true);
});
