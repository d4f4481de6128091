import { execFileSync } from "node:child_process";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { formatDuration, parseDuration } from "../../src/common/duration.js";
import { ChipmuxError } from "../../src/common/errors.js";
import { parseMoment } from "../../src/common/moment.js";
import { escapeForTerminal, shellJoin } from "../../src/common/text.js";
import { parseProcessStat } from "../../src/host/processes.js";
import { parseRangeLocks } from "../../src/host/range-lock.js";
import { parseDeviceIds } from "../../src/inventory/discovery.js";
import { parsePool } from "../../src/inventory/pool.js";
import { onlySetsUpShell, SweepParser } from "../../src/job/sweep/lines.js";
import { parsePolicy } from "../../src/lease/policy.js";
import { parseCpuList } from "../../src/vendors/cpu/index.js";
import { parseTpuEnv } from "../../src/vendors/tpu/tpu-env.js";

const anyText = fc.string({ unit: "binary" });
const newline = fc.constantFrom("\n", "\r\n", "\n\n", "\r");

function parseSweep(bytes: Uint8Array, source: string, pieceBytes = bytes.length) {
  const parser = new SweepParser(source);
  const lines = [];
  for (let at = 0; at < bytes.length; at += pieceBytes) lines.push(parser.add(bytes.subarray(at, at + pieceBytes)));
  return [...lines.flat(), ...parser.end()];
}

test.each([
  ["durations", (text: string) => parseDuration(text, "wait")],
  ["device ids", (text: string) => parseDeviceIds([text])],
  ["pools", (text: string) => parsePool(text, "CHIPMUX_POOL")],
  ["sweeps", (text: string) => parseSweep(Buffer.from(text), "file")],
  ["policies", parsePolicy],
  ["times", (text: string) => parseMoment(text, "since", Date.now())],
  ["tpu-env", parseTpuEnv],
  ["CPU lists", parseCpuList],
  ["/proc/PID/stat", parseProcessStat],
])("the parser of %s fails only with a ChipmuxError", (_name, parse) => {
  fc.assert(
    fc.property(fc.oneof(anyText, fc.stringMatching(/^[a-z0-9:,!#' =.-]{0,20}$/)), (text) => {
      try {
        parse(text);
      } catch (error) {
        expect(error).toBeInstanceOf(ChipmuxError);
      }
    }),
  );
});

describe("durations", () => {
  test.each([
    ["90s", 90_000],
    ["1h30m", 5_400_000],
    [" 2H ", 7_200_000],
    ["1 hour 5 min", 3_900_000],
    ["1.5s", 1500],
    ["250ms", 250],
    ["0", 0],
  ])("%s", (text, ms) => expect(parseDuration(text, "wait")).toBe(ms));

  test.each(["", "30", "-5s", "5x", "h", "1h30", "25d", "1month"])("%j is refused", (text) => {
    expect(() => parseDuration(text, "wait")).toThrow(/wait is/);
  });

  test("what is printed reads back, to within its smaller unit", () => {
    fc.assert(
      fc.property(fc.integer({ min: 0, max: 24 * 86_400 }), (seconds) => {
        const lost = seconds - parseDuration(formatDuration(seconds * 1000), "wait") / 1000;
        expect(lost).toBeGreaterThanOrEqual(0);
        expect(lost).toBeLessThan(seconds < 3600 ? 1 : seconds < 86_400 ? 60 : 3600);
      }),
    );
  });
});

describe("other people's text", () => {
  test("reaches a terminal with no control character", () => {
    fc.assert(fc.property(anyText, (text) => !/\p{Cc}/u.test(escapeForTerminal(text))));
    expect(escapeForTerminal("a\x1b[2J\nб\u202e")).toBe("a\\x1b[2J\\nб\\u202e");
  });

  test("comes out of a real shell unchanged", () => {
    const words = fc.sample(fc.string({ unit: fc.constantFrom(..."ab '\"$`\\\n*;~!(){}é") }), 300);
    const echoed = execFileSync("sh", ["-c", `printf '%s\\0' ${shellJoin(words)}`], { encoding: "utf8" });
    expect(echoed.split("\0").slice(0, -1)).toEqual(words);
  });
});

test("tpu-env is read in either format, with any line ending", () => {
  const settings = fc.dictionary(fc.stringMatching(/^[A-Z][A-Z_]{0,9}$/), fc.stringMatching(/^[\w:,./=-]{0,20}$/));
  const format = fc.constantFrom("K: 'V'", "K=V", 'export K="V"', "  K :  V ");
  fc.assert(
    fc.property(settings, format, newline, (values, line, end) => {
      const text = Object.entries(values).map(([key, value]) =>
        line.replace(/K|V/g, (part) => (part === "K" ? key : value)),
      );
      expect(parseTpuEnv(text.join(end))).toEqual({ values: new Map(Object.entries(values)), badLines: [] });
    }),
  );
  expect(parseTpuEnv("# note\nA: 'cut\n<html>\nB: '1'").badLines).toEqual([2, 3]);
});

test("a process's name cannot shift the fields of its stat line", () => {
  fc.assert(
    fc.property(fc.string({ unit: fc.constantFrom(..."a) (Z\n1") }), (name) => {
      const line = `42 (${name}) S 7 9 ${"0 ".repeat(16)}1234 0 0`;
      expect(parseProcessStat(line)).toEqual({
        pid: 42,
        name,
        parentPid: 7,
        processGroup: 9,
        startTick: 1234,
        zombie: false,
      });
    }),
  );
});

test("/proc/locks gives record locks, but neither flocks nor waiters", () => {
  const table = [
    "1: POSIX  ADVISORY  WRITE 4242 103:01:77 0 EOF",
    "1: -> POSIX  ADVISORY  WRITE 5000 103:01:77 0 EOF",
    "2: FLOCK  ADVISORY  WRITE 6000 00:19:78 0 EOF",
  ];
  expect(parseRangeLocks(table.join("\n"))).toEqual([{ pid: 4242, device: 66_305, inode: 77 }]);
});

test("CPU lists expand", () => {
  expect(parseCpuList("0-2,8,10-11\n")).toEqual([0, 1, 2, 8, 10, 11]);
  expect(parseCpuList("0-99999999999")).toEqual([]);
});

test("device ids are read as people type them", () => {
  expect(parseDeviceIds(["TPU:0, tpu:01", "tpu:0"])).toEqual(["tpu:0", "tpu:1"]);
  expect(parseDeviceIds(["ve:0,2", "4-5"])).toEqual(["ve:0", "ve:2", "ve:4", "ve:5"]);
});

test("a pool admits what it names and leaves other kinds alone", () => {
  const { admits } = parsePool("TPU:0-3, tpu:6  # for the lab\r\n!tpu:1\r\n!ve:0\n", "pool");
  const ids = ["tpu:0", "tpu:1", "tpu:3", "tpu:4", "tpu:6", "ve:0", "ve:1", "cpu:9"];
  expect(ids.filter(admits)).toEqual(["tpu:0", "tpu:3", "tpu:6", "ve:1", "cpu:9"]);
});

describe("sweeps", () => {
  test("keep every command, whatever the line ending, padding or byte order mark", () => {
    const commands = fc.array(fc.stringMatching(/^[a-z][a-z '"$#é]{0,20}[a-z]$/), { minLength: 1 });
    fc.assert(
      fc.property(commands, newline, fc.constantFrom("", "\ufeff"), (lines, end, mark) => {
        const text = `${mark}# a sweep${end}${lines.map((line) => ` ${line}\t`).join(end)}`;
        expect(parseSweep(Buffer.from(text), "file").map(({ command }) => command)).toEqual(lines);
      }),
    );
  });

  test("lines and their numbers are the same however a pipe cuts the bytes", () => {
    const text = fc.array(fc.oneof(newline, fc.constantFrom("echo é", "#", " ", "日本", "x")), { minLength: 1 });
    fc.assert(
      fc.property(text, fc.integer({ min: 1, max: 7 }), (parts, pieceBytes) => {
        const bytes = Buffer.from(`true\n${parts.join("")}`);
        expect(parseSweep(bytes, "pipe", pieceBytes)).toEqual(parseSweep(bytes, "file"));
      }),
    );
  });

  test.each([
    ["cd /data", true],
    ["cd", true],
    ["export LR=1e-3 # for all", true],
    ["LR=1e-3", true],
    ['A="x y" B=$(date +%s)', true],
    ["cd /data && source .venv/bin/activate", true],
    ["conda activate jax", true],
    ["set -e", true],
    ["module load cuda;", true],
    ["cd /data && python train.py", false],
    ["cd /data; make", false],
    ["LR=1e-3 python train.py", false],
    ["export LR=1; ./train", false],
    ["source setup.sh", true],
    ["source train.sh --lr 1", false],
    ["cdk deploy", false],
    ["setsid ./train", false],
  ])("`%s` only sets up its shell: %s", (line, expected) => expect(onlySetsUpShell(line)).toBe(expected));

  test.each([
    [Buffer.from("echo hi", "utf16le"), /not UTF-8/],
    [Buffer.from("echo caf\xe9", "latin1"), /not UTF-8/],
    [Buffer.from("# nothing\n\n"), /no command/],
    [Buffer.from("true\npython train.py \\\n --lr 1"), /line 2 .* backslash/],
    [Buffer.from("x".repeat(200_000)), /longer than/],
    [Buffer.from("x\n".repeat(100_001)), /more than 100000/],
  ])("bad input %# is refused", (bytes, message) => expect(() => parseSweep(bytes, "file")).toThrow(message));
});
