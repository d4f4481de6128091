import { PbfReader } from "pbf";
import { ChipmuxError } from "../../../common/errors.js";
import type { DType } from "../../array/dtype.js";
import type { ValueInfo } from "../../array/values.js";
import type { Steps } from "../../async/steps.js";
import { type Pointer, PRIMITIVE_TYPES, STRUCT_SIZES, Struct } from "./abi.js";
import { type Layout, rowMajor } from "./layout.js";
import type { Plugin } from "./plugin.js";

// PJRT has no call for an executable's inputs, but gives its compiled HLO, which starts with their shapes. That works
// alike for text, bytecode and serialized executables. The numbers are fields of XLA's hlo.proto and xla_data.proto.

const MODULE_IN_CONFIG = 1;
const PROGRAM_SHAPE = 4;
const [PARAMETERS, RESULT] = [1, 2];
const [ELEMENT_TYPE, DIMENSIONS, TUPLE_SHAPES, LAYOUT, DYNAMIC_DIMENSIONS] = [2, 3, 4, 5, 6];
const [MINOR_TO_MAJOR, TILES] = [1, 6];
const TILE_DIMENSIONS = 1;
const TUPLE = 13;

export interface Signature {
  inputs: ValueInfo[];
  outputs: ValueInfo[];
}

/** What an executable takes and gives, and how it expects each of those to lie in the device's memory. */
export interface Interface extends Signature {
  inputLayouts: Layout[];
  outputLayouts: Layout[];
}

export function* readSignature(plugin: Plugin, executable: Pointer): Steps<Signature> {
  const { inputs, outputs } = yield* readInterface(plugin, executable);
  return { inputs, outputs };
}

export function* readInterface(plugin: Plugin, executable: Pointer): Steps<Interface> {
  const sizing = new Struct(STRUCT_SIZES.Program);
  yield* plugin.slowCall("Executable_OptimizedProgram", executable, sizing);
  const bytes = new Uint8Array(sizing.number(1));
  const program = new Struct(STRUCT_SIZES.Program, [bytes, bytes.length]);
  yield* plugin.slowCall("Executable_OptimizedProgram", executable, program);

  const [module = bytes] = program.text(2) === "hlo_with_config" ? messages(bytes, MODULE_IN_CONFIG) : [];
  const [shape] = messages(module, PROGRAM_SHAPE);
  const [result] = shape ? messages(shape, RESULT) : [];
  if (!shape || !result) throw unsupported("the plugin does not tell its inputs and outputs");
  const results = numbers(result, ELEMENT_TYPE)[0] === TUPLE ? messages(result, TUPLE_SHAPES) : [result];
  const parameters = messages(shape, PARAMETERS);
  return {
    inputs: parameters.map((parameter, index) => describeValue(`input${index}`, parameter)),
    outputs: results.map((each, index) => describeValue(`output${index}`, each)),
    inputLayouts: parameters.map(layoutOf),
    outputLayouts: results.map(layoutOf),
  };
}

function describeValue(name: string, shape: Uint8Array): ValueInfo {
  const [type] = numbers(shape, ELEMENT_TYPE);
  const dtype = Object.entries(PRIMITIVE_TYPES).find(([, code]) => code === type)?.[0] as DType | undefined;
  if (!dtype || numbers(shape, DYNAMIC_DIMENSIONS).includes(1))
    throw unsupported(`${name} is not an array of fixed shape in bool, an integer type or a float of 16 bits or more`);
  return { name, dtype, shape: numbers(shape, DIMENSIONS) };
}

function layoutOf(shape: Uint8Array): Layout {
  const [layout] = messages(shape, LAYOUT);
  if (!layout) return rowMajor(numbers(shape, DIMENSIONS).length);
  const tiles = messages(layout, TILES).map((tile) => numbers(tile, TILE_DIMENSIONS));
  return { minorToMajor: numbers(layout, MINOR_TO_MAJOR), tiles };
}

function messages(message: Uint8Array, wanted: number): Uint8Array[] {
  return new PbfReader(message).readFields<Uint8Array[]>(
    (field, found, reader) => field === wanted && found.push(reader.readBytes()),
    [],
  );
}

function numbers(message: Uint8Array, wanted: number): number[] {
  return new PbfReader(message).readFields<number[]>(
    (field, found, reader) => field === wanted && reader.readPackedVarint(found),
    [],
  );
}

function unsupported(message: string): ChipmuxError {
  return new ChipmuxError("UNSUPPORTED", message, "Export a function from plain arrays to plain arrays.");
}
