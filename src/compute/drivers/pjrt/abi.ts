import { koffi, readMemory } from "../../../host/native.js";
import type { DType } from "../../array/dtype.js";

// PJRT's C API, as of version 0.114. Each function takes one structure: its size, a list of extensions, and then fields,
// which for all that we call are one to an 8-byte word. Fields are counted from the first after those two.

export type Pointer = bigint;

/** Each function's position in the table, and the size of its structure. */
export const FUNCTIONS = {
  Error_Destroy: [0, 24],
  Error_Message: [1, 40],
  Error_GetCode: [2, 28],
  Plugin_Initialize: [3, 16],
  Event_Destroy: [5, 24],
  Event_IsReady: [6, 25],
  Event_Await: [8, 24],
  Client_Create: [10, 88],
  Client_Destroy: [11, 24],
  Client_PlatformName: [12, 40],
  Client_PlatformVersion: [14, 40],
  Client_AddressableDevices: [16, 40],
  Client_Compile: [20, 56],
  Client_BufferFromHostBuffer: [22, 120],
  DeviceDescription_ProcessIndex: [24, 28],
  DeviceDescription_Attributes: [25, 40],
  DeviceDescription_Kind: [26, 40],
  Device_GetDescription: [29, 32],
  Device_LocalHardwareId: [31, 28],
  Executable_Destroy: [40, 24],
  Executable_OptimizedProgram: [48, 32],
  Executable_Serialize: [49, 56],
  LoadedExecutable_Destroy: [50, 24],
  LoadedExecutable_GetExecutable: [51, 32],
  LoadedExecutable_Execute: [55, 80],
  Executable_DeserializeAndLoad: [56, 72],
  Buffer_Destroy: [58, 24],
  Buffer_ToHostBuffer: [70, 56],
  Buffer_ReadyEvent: [72, 32],
  Buffer_UnsafePointer: [73, 32],
  TopologyDescription_Create: [82, 56],
  TopologyDescription_Destroy: [83, 24],
  TopologyDescription_PlatformVersion: [85, 40],
  TopologyDescription_GetDeviceDescriptions: [86, 40],
  Compile: [89, 64],
  Executable_GetCompiledMemoryStats: [96, 112],
  Client_DmaMap: [110, 40],
  Client_DmaUnmap: [111, 32],
} as const;

/** The types of the extensions that a plugin may list. */
export const EXTENSIONS = { gpuCustomCall: 0, layouts: 4 };

/** The same as `FUNCTIONS`, for the table of the extension for layouts. */
export const LAYOUT_FUNCTIONS = {
  Layouts_MemoryLayout_Destroy: [0, 24],
  Layouts_MemoryLayout_Serialize: [1, 56],
  Layouts_PJRT_Client_GetDefaultLayout: [2, 56],
} as const;

export const STRUCT_SIZES = { Program: 48, NamedValue: 56, ExecuteOptions: 144, MemoryLayout: 76, TiledLayout: 56 };

/** `PJRT_Buffer_Type`, and XLA's `PrimitiveType`, which differs for bfloat16 alone. */
export const BUFFER_TYPES = {
  bool: 1,
  int8: 2,
  int16: 3,
  int32: 4,
  int64: 5,
  uint8: 6,
  uint16: 7,
  uint32: 8,
  uint64: 9,
  float16: 10,
  float32: 11,
  float64: 12,
  bfloat16: 13,
} satisfies Partial<Record<DType, number>>;
export const PRIMITIVE_TYPES = { ...BUFFER_TYPES, bfloat16: 16 };

/** Every structure is this long, so that a newer plugin finds zeros in the fields that it has added. */
const WORDS = 32;
const HEADER_WORDS = 2;

/** An array or a structure stands for its address. */
export type Field = bigint | number | ArrayBufferView | Struct;

export class Struct {
  readonly words = new BigUint64Array(WORDS);
  readonly #halves = new Uint32Array(this.words.buffer);
  /** Keeps alive what the words point at. */
  fields: readonly Field[] = [];

  constructor(size = 0, fields: readonly Field[] = []) {
    this.fill(size, fields);
  }

  /** @param fields Numbers among them are not negative. */
  fill(size: number, fields: readonly Field[]): this {
    const { words } = this;
    // Numbers are written in halves, since making a bigint of each is most of the cost of a call.
    const halves = this.#halves.fill(0);
    this.fields = fields;
    halves[0] = size;
    for (let index = 0; index < fields.length; index++) {
      const field = fields[index] as Field;
      const word = HEADER_WORDS + index;
      if (typeof field !== "number") words[word] = typeof field === "bigint" ? field : addressOf(field);
      else {
        halves[2 * word] = field;
        halves[2 * word + 1] = field / 2 ** 32;
      }
    }
    return this;
  }

  pointer(field: number): Pointer {
    return this.words[HEADER_WORDS + field] as Pointer;
  }

  number(field: number): number {
    return Number(BigInt.asIntN(64, this.pointer(field)));
  }

  /** A pointer, followed by a length. */
  text(field: number): string {
    return readText(this.pointer(field), this.number(field + 1));
  }

  /** A pointer to 8-byte words, followed by their number. */
  list(field: number): bigint[] {
    return readWords(this.pointer(field), this.number(field + 1));
  }
}

export function addressOf(value: ArrayBufferView | Struct): Pointer {
  return koffi().address(value instanceof Struct ? value.words : value);
}

export function readWords(address: Pointer, count: number): bigint[] {
  return [...new BigUint64Array(readMemory(address, 8 * Math.max(0, count)))];
}

export function readText(address: Pointer, length: number): string {
  return length > 0 ? koffi().decode.string(address, length) : "";
}

/** Two fields: a pointer and a length. */
export function sized(content: string | Uint8Array): [Uint8Array, number] {
  const bytes = typeof content === "string" ? Buffer.from(content) : content;
  return [bytes, bytes.length];
}
