import { ChipmuxError } from "../../../common/errors.js";
import type { DType } from "../../array/dtype.js";
import type { ValueInfo } from "../../array/values.js";
import type { Steps } from "../../async/steps.js";
import { PRIMITIVE_TYPES, STRUCTS } from "./api/abi.js";
import type { Plugin } from "./api/plugin.js";
import { type Pointer, Struct } from "./api/struct.js";
import { SHARDING_TYPES, TUPLE, XLA, type XlaShape } from "./api/xla-schema.js";
import { type MemoryLayout, rowMajor } from "./layout.js";
import { decodeSharding, type Shardings } from "./mesh/sharding.js";

// PJRT has no call for an executable's inputs, but gives its compiled HLO, which starts with their shapes. That works
// alike for text, bytecode and serialized executables.

export interface Signature {
  inputs: ValueInfo[];
  outputs: ValueInfo[];
}

/** What an executable takes and gives, and how it expects each of those to lie in the device's memory. */
export interface Interface extends Signature {
  inputLayouts: MemoryLayout[];
  outputLayouts: MemoryLayout[];
  /** Of a partitioned one, whose inputs and outputs are then those of one device. */
  shardings?: ProgramShardings;
}

export interface ProgramShardings {
  inputs: Shardings;
  outputs: Shardings;
}

export function* readSignature(plugin: Plugin, executable: Pointer): Steps<Signature> {
  const { inputs, outputs } = yield* readInterface(plugin, executable);
  return { inputs, outputs };
}

export function* readInterface(plugin: Plugin, executable: Pointer, isPartitioned = false): Steps<Interface> {
  const sizing = Struct.of(STRUCTS.Program, {});
  yield* plugin.slowCall("Executable_OptimizedProgram", { executable, program: sizing });
  const code = new Uint8Array(sizing.number("code_size"));
  const program = Struct.of(STRUCTS.Program, { code, code_size: code.length });
  yield* plugin.slowCall("Executable_OptimizedProgram", { executable, program });

  const hasConfig = program.text("format", "format_size") === "hlo_with_config";
  const module = hasConfig ? XLA.decode("ModuleWithConfig", code).module : XLA.decode("Module", code);
  const { parameters = [], result } = module?.programShape ?? {};
  if (!result) throw unsupported("the plugin does not tell its inputs and outputs");
  const results = result.elementType === TUPLE ? result.tupleShapes : [result];
  const { parameterShardings = [], outputSharding } = module ?? {};
  const shardingOfResult = (index: number) =>
    outputSharding?.type === SHARDING_TYPES.tuple ? outputSharding.tupleShardings[index] : outputSharding;
  return {
    inputs: parameters.map((parameter, index) => describeValue(`input${index}`, parameter)),
    outputs: results.map((each, index) => describeValue(`output${index}`, each)),
    inputLayouts: parameters.map(layoutOf),
    outputLayouts: results.map(layoutOf),
    shardings: isPartitioned
      ? {
          inputs: parameters.map((_, index) => decodeSharding(parameterShardings[index])),
          outputs: results.map((_, index) => decodeSharding(shardingOfResult(index))),
        }
      : undefined,
  };
}

function describeValue(name: string, { elementType, dimensions, isDynamic }: XlaShape): ValueInfo {
  const dtype = Object.entries(PRIMITIVE_TYPES).find(([, code]) => code === elementType)?.[0] as DType | undefined;
  if (!dtype || isDynamic.includes(true))
    throw unsupported(`${name} is not an array of fixed shape in bool, an integer type or a float of 16 bits or more`);
  return { name, dtype, shape: dimensions };
}

function layoutOf({ layout, dimensions }: XlaShape): MemoryLayout {
  if (!layout) return rowMajor(dimensions.length);
  return { minorToMajor: layout.minorToMajor, tiles: layout.tiles.map((tile) => tile.dimensions) };
}

function unsupported(message: string): ChipmuxError {
  return new ChipmuxError("UNSUPPORTED", message, "Export a function from plain arrays to plain arrays.");
}
