import { Schema } from "../../../../common/protobuf.js";

// The part of XLA's compile_options.proto, hlo.proto and xla_data.proto that we read or write.

interface CompileOptions {
  buildOptions: {
    deviceOrdinal?: number;
    replicas: number;
    partitions: number;
    usesSpmd?: boolean;
    assignment?: { replicas: number; partitions: number; devices: { ids: number[] }[] };
    freeOutputs?: readonly boolean[];
    usesShardy?: boolean;
  };
  isPortable: boolean;
  flags: { name: string; override: { boolean: boolean } }[];
}

interface Module {
  programShape?: { parameters: XlaShape[]; result?: XlaShape };
  outputSharding?: XlaSharding;
  parameterShardings: XlaSharding[];
}

/** An `OpSharding`. */
export interface XlaSharding {
  type: number;
  dimensions: number[];
  devices: number[];
  tupleShardings: XlaSharding[];
  lastIsReplicated: boolean;
  /** The types of the last dimensions, which belong to no axis of the array. */
  subgroups: number[];
  iotaShape: number[];
  iotaAxes: number[];
  /** Another notation, in place of all the other fields. */
  named?: object;
}

export const SHARDING_TYPES = { replicated: 0, tuple: 2, tiled: 3 };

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
    bool usesSpmd = 6;
    Assignment assignment = 9;
    repeated bool freeOutputs = 12;
    bool usesShardy = 19;
  }
  message Assignment { int32 replicas = 1; int32 partitions = 2; repeated Replicas devices = 3; }
  message Replicas { repeated int64 ids = 1; }
  message Flag { string name = 1; Override override = 2; }
  message Override { oneof value { bool boolean = 2; } }

  message ModuleWithConfig { Module module = 1; }
  message Module {
    ProgramShape programShape = 4;
    Sharding outputSharding = 12;
    repeated Sharding parameterShardings = 14;
  }
  message Sharding {
    int32 type = 1;
    repeated int64 dimensions = 3;
    repeated int64 devices = 4;
    repeated Sharding tupleShardings = 5;
    bool lastIsReplicated = 6;
    repeated int32 subgroups = 8;
    repeated int64 iotaShape = 9;
    repeated int32 iotaAxes = 10;
    NamedSharding named = 14;
  }
  message NamedSharding {}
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
