import { mkdtempSync } from "node:fs";
import { beforeAll, expect } from "vitest";
import { TENSOR_FUNCTIONS, TYPES, VEDA_FUNCTIONS } from "../../src/compute/drivers/veda/abi.js";
import { installation, simulate, type TestHost } from "../support/host.js";
import type { Outcome } from "../support/process.js";
import { buildStandIn, onCards, vedaPackages } from "./veda-host.js";

// NEC's own libveda and libveda-tensors, over a stand-in for AVEO. Each case has a process of its own, since VEDA starts
// once, and since a mistake would abort it.

/** One for each test file. */
export const STAND_IN = mkdtempSync(`${installation}/veo-`);
export const KERNELS = `${STAND_IN}/kernels.vso`;

beforeAll(() => buildStandIn(STAND_IN), 120_000);

export const PRELUDE = `
  const { Accelerator, cat, jit, scope } = await import("${installation}/dist/index.js");
  const show = (value) => console.log(JSON.stringify(value));
  /** The code, message and fix of the error that it must throw. */
  const failure = async (action) => { try { await action() } catch ({ code, message, fix }) { return [code, message, fix].join(" | ") } };`;

/** VEDA as another library of the process would have it. */
export const OTHER_USER = `
  const koffi = process.getBuiltinModule("module").createRequire("${installation}/")("koffi");
  const library = koffi.load("${vedaPackages()}/veda/tensors/lib64/libveda-tensors.so.0");
  const [functions, types] = ${JSON.stringify([{ ...VEDA_FUNCTIONS, ...TENSOR_FUNCTIONS }, TYPES])};
  const words = (type) => types[type] ?? (type.endsWith("*") ? "void *" : type || []);
  const veda = new Proxy({}, { get: (_, name) => library.func(name, "int", functions[name].split(", ").flatMap(words)) });`;

export const node = (script: string) => [
  process.execPath,
  "--expose-gc",
  "--input-type=module",
  "-e",
  PRELUDE + script,
];

interface Setup {
  env?: Record<string, string>;
  host?: TestHost;
}

export function run(command: string[], { env, host = simulate("ve") }: Setup = {}): Promise<Outcome> {
  return host.spawn(onCards(host.root, STAND_IN, command, { VEO_STAND_IN_LOG: logOf(host), ...env })).finish();
}

export const logOf = (host: TestHost) => `${host.root}/home/veo.log`;

/** What a script has shown. It must end well, with nothing else on its stdout. */
export function shown({ stdout, stderr, code }: Outcome): unknown[] {
  expect({ code, stderr: code === 0 ? "" : stderr }).toEqual({ code: 0, stderr: "" });
  return stdout
    .split("\n")
    .filter(Boolean)
    .map((line) => JSON.parse(line));
}

export const outputOf = async (script: string, setup?: Setup) => shown(await run(node(script), setup));
export const onCard = (script: string, setup?: Setup) =>
  outputOf(`const ve = new Accelerator("ve:0"); ${script}`, setup);
export const like = (pattern: RegExp) => expect.stringMatching(pattern);
