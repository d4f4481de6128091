import { execFileSync } from "node:child_process";
import { arrayTypeOf } from "../../src/compute/array/dtype.js";
import { dtypeOf } from "../../src/compute/onnx/schema.js";
import { Accelerator, type DType, type HostArray } from "../../src/index.js";
import { offline, peer, probe } from "./peers.js";

// ONNX's backend node cases: each is a small model, its inputs, and the outputs that it must give.

export type Encoded = null | Encoded[] | { shape: number[]; strings?: string[]; type?: number; bytes?: string };
export type Value = null | Value[] | HostArray | HostArray<string[]>;

export interface Case {
  name: string;
  path: string;
  inputs: Record<string, Encoded>;
  outputs: Encoded[];
  /** How it fares in Python's onnxruntime, where that was tried. */
  python?: "passes" | "differs" | "does not load" | "does not run";
}

const device = new Accelerator("cpu:0");

export function decode(value: Encoded): Value {
  if (value === null || Array.isArray(value)) return value?.map(decode) ?? null;
  const { shape, strings, type, bytes = "" } = value;
  if (strings) return { dtype: "string", shape, data: strings };
  const dtype = dtypeOf(type) as DType;
  return { dtype, shape, data: new (arrayTypeOf(dtype))(new Uint8Array(Buffer.from(bytes, "base64")).buffer) };
}

function numbersOf(array: HostArray): number[] {
  using tensor = device.tensor(array, { dtype: "float64" });
  return Array.from(tensor.dataSync() as Float64Array);
}

export function matches(actual: Value, expected: Value, absolute = 1e-5): boolean {
  if (actual === null || expected === null) return actual === expected;
  if (Array.isArray(actual) || Array.isArray(expected)) {
    const [ours, theirs] = [[actual].flat(), [expected].flat()];
    return (
      ours.length === theirs.length && ours.every((item, index) => matches(item, theirs[index] as Value, absolute))
    );
  }
  if (actual.dtype !== expected.dtype || actual.shape.join() !== expected.shape.join()) return false;
  if (expected.dtype === "float8_e5m2") {
    const withOneNaN = ({ data }: typeof expected) =>
      Array.from(data as Uint8Array, (bits) => ((bits & 0x7f) > 0x7c ? "NaN" : bits));
    return withOneNaN(actual).join() === withOneNaN(expected).join();
  }
  if (!/^b?float(16|32|64)$/.test(expected.dtype)) return actual.data.join() === expected.data.join();
  const [ours, theirs] = [actual, expected].map((array) => numbersOf(array as HostArray)) as [number[], number[]];
  // ONNX's own runner allows bfloat16 two units in the last place.
  const relative = expected.dtype === "bfloat16" ? 2 ** -6 : 1e-3;
  const isClose = (wanted: number, got: number) => Math.abs(got - wanted) <= absolute + relative * Math.abs(wanted);
  return theirs.every((wanted, index) => Object.is(wanted, ours[index]) || isClose(wanted, ours[index] as number));
}

export function readCases(peerName: string, probeName: string, ...operands: string[]): Case[] {
  const [file, ...args] = offline(peer(peerName), "-B", probe(probeName), ...operands);
  const lines = execFileSync(file, args, {
    env: { ...process.env, ORT_DISABLE_TELEMETRY: "1" },
    encoding: "utf8",
    stdio: "pipe",
    maxBuffer: 2 ** 29,
  });
  return lines
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line));
}
