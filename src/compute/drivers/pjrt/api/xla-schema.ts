import { Schema } from "../../../../common/protobuf.js";

// The part of XLA's compile_options.proto, hlo.proto and xla_data.proto that we read or write.

interface CompileOptions {
  buildOptions: { deviceOrdinal?: number; replicas: number; partitions: number };
  isPortable: boolean;
  flags: { name: string; override: { boolean: boolean } }[];
}

interface Module {
  programShape?: { parameters: XlaShape[]; result?: XlaShape };
}

export interface XlaShape {
  elementType: number;
  dimensions: number[];
  tupleShapes: XlaShape[];
  layout?: { minorToMajor: number[]; tiles: { dimensions: number[] }[] };
  isDynamic: boolean[];
}

/** The element type of a shape that is a list of others. */
export const TUPLE = 13;

export const XLA = new Schema<{
  CompileOptions: CompileOptions;
  Module: Module;
  ModuleWithConfig: { module?: Module };
}>(`
  message CompileOptions {
    BuildOptions buildOptions = 3;
    bool isPortable = 4;
    repeated Flag flags = 7;
  }
  message BuildOptions {
    oneof device { int64 deviceOrdinal = 1; }
    int64 replicas = 4;
    int64 partitions = 5;
  }
  message Flag { string name = 1; Override override = 2; }
  message Override { oneof value { bool boolean = 2; } }

  message ModuleWithConfig { Module module = 1; }
  message Module { ProgramShape programShape = 4; }
  message ProgramShape { repeated Shape parameters = 1; Shape result = 2; }
  message Shape {
    int32 elementType = 2;
    repeated int64 dimensions = 3;
    repeated Shape tupleShapes = 4;
    Layout layout = 5;
    repeated bool isDynamic = 6;
  }
  message Layout { repeated int64 minorToMajor = 1; repeated Tile tiles = 6; }
  message Tile { repeated int64 dimensions = 1; }
`);
