import { execFileSync } from "node:child_process";
import { resolve } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { expectRefusal, simulate } from "../support/host.js";
import { DOWNLOADS, downloadMiniLM } from "./downloads.js";
import { offline, peer, probe } from "./peers.js";

const EXAMPLE = resolve("examples/semantic-search.mjs");
let model: string;

const TEXTS = [
  "The cat sat on the mat.",
  "Ünïcödé, 漢字 and 🦀 too!",
  "x",
  "word ".repeat(400),
  "  Spaces\tand\r\nBREAKS  ",
];

function run([file, ...args]: [string, ...string[]], input = ""): string {
  const env = { ...process.env, XDG_CACHE_HOME: DOWNLOADS, ORT_DISABLE_TELEMETRY: "1" };
  return execFileSync(file, args, { input, env, encoding: "utf8", stdio: "pipe" });
}

beforeAll(() => {
  model = downloadMiniLM();
}, 600_000);

test("its embeddings match those of Python's onnxruntime", () => {
  const script = `
    import { Accelerator } from "chipmux";
    import { loadEmbedder } from "${EXAMPLE}";
    const embed = await loadEmbedder(new Accelerator("cpu:0"));
    console.log(JSON.stringify((await embed(${JSON.stringify(TEXTS)})).tolist()));`;
  const ours: number[][] = JSON.parse(run(offline(process.execPath, "--input-type=module", "-e", script)));
  const theirs: number[][] = JSON.parse(run(offline(peer("compute"), probe("embed"), model), JSON.stringify(TEXTS)));
  expect(ours.map(({ length }) => length)).toEqual(TEXTS.map(() => 384));
  const errors = ours.flat().map((value, index) => Math.abs(value - (theirs.flat()[index] as number)));
  expect(Math.max(...errors)).toBeLessThan(1e-5);
});

test("it finds a passage that shares no word with the question, with a model in a folder", async () => {
  const host = simulate("cpu");
  host.write("notes/home.TXT", "\ufeffThe rent is due on Friday.\r\n\r\n\r\nOur puppy barks\r\nat every postman.\r\n");
  host.write("notes/deep/work.md", "Quarterly revenue grew by a tenth.\n");
  host.write("notes/picture.png", "dog dog dog");
  const search = (...args: string[]) => host.spawn(offline(process.execPath, EXAMPLE, ...args)).finish();
  const found = JSON.parse((await search("noisy dog", "notes", "--model", model, "--json")).stdout);
  expect(found).toHaveLength(3);
  expect(found[0]).toMatchObject({ file: "notes/home.TXT", line: 4, text: "Our puppy barks at every postman." });

  host.write("old.txt", Buffer.from("\ufeffOur puppy barks.", "utf16le"));
  expectRefusal(await search("dog", "old.txt", "--model", model), 1, /old.txt is not UTF-8/);
  expectRefusal(await search("dog", "nowhere", "--model", model), 1, /no such file/);
  expectRefusal(await search("dog", "notes", "--model", "no/such-model"), 1, /is no folder, and the download failed/);
  expectRefusal(await search("dog"), 1, /Usage/);
});
