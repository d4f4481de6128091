import type { DType } from "../../../array/dtype.js";
import { structType } from "./struct.js";

// PJRT's C API, as of version 0.114, under the header's own names.

/** A function's position in its table, and the one structure that it takes. */
function entry<const Name extends string = never>(slot: number, size: number, ...fields: Name[]) {
  return { slot, ...structType(size, ...fields) };
}

export const FUNCTIONS = {
  Error_Destroy: entry(0, 24, "error"),
  Error_Message: entry(1, 40, "error", "message", "message_size"),
  Error_GetCode: entry(2, 28, "error", "code"),
  Plugin_Initialize: entry(3, 16),
  Event_Destroy: entry(5, 24, "event"),
  Event_IsReady: entry(6, 25, "event", "is_ready"),
  Event_Await: entry(8, 24, "event"),
  Client_Create: entry(
    10,
    88,
    "create_options",
    "num_options",
    "kv_get_callback",
    "kv_get_user_arg",
    "kv_put_callback",
    "kv_put_user_arg",
    "client",
  ),
  Client_Destroy: entry(11, 24, "client"),
  Client_PlatformName: entry(12, 40, "client", "platform_name", "platform_name_size"),
  Client_PlatformVersion: entry(14, 40, "client", "platform_version", "platform_version_size"),
  Client_AddressableDevices: entry(16, 40, "client", "addressable_devices", "num_addressable_devices"),
  Client_Compile: entry(20, 56, "client", "program", "compile_options", "compile_options_size", "executable"),
  Client_BufferFromHostBuffer: entry(
    22,
    120,
    "client",
    "data",
    "type",
    "dims",
    "num_dims",
    "byte_strides",
    "num_byte_strides",
    "host_buffer_semantics",
    "device",
    "memory",
    "device_layout",
    "done_with_host_buffer",
    "buffer",
  ),
  DeviceDescription_Id: entry(23, 28, "device_description", "id"),
  DeviceDescription_ProcessIndex: entry(24, 28, "device_description", "process_index"),
  DeviceDescription_Attributes: entry(25, 40, "device_description", "num_attributes", "attributes"),
  DeviceDescription_Kind: entry(26, 40, "device_description", "device_kind", "device_kind_size"),
  Device_GetDescription: entry(29, 32, "device", "device_description"),
  Device_LocalHardwareId: entry(31, 28, "device", "local_hardware_id"),
  Executable_Destroy: entry(40, 24, "executable"),
  Executable_OptimizedProgram: entry(48, 32, "executable", "program"),
  Executable_Serialize: entry(
    49,
    56,
    "executable",
    "serialized_bytes",
    "serialized_bytes_size",
    "serialized_executable",
    "serialized_executable_deleter",
  ),
  LoadedExecutable_Destroy: entry(50, 24, "executable"),
  LoadedExecutable_GetExecutable: entry(51, 32, "loaded_executable", "executable"),
  LoadedExecutable_Execute: entry(
    55,
    80,
    "executable",
    "options",
    "argument_lists",
    "num_devices",
    "num_args",
    "output_lists",
    "device_complete_events",
    "execute_device",
  ),
  Executable_DeserializeAndLoad: entry(
    56,
    72,
    "client",
    "serialized_executable",
    "serialized_executable_size",
    "loaded_executable",
    "overridden_serialized_compile_options",
    "overridden_serialized_compile_options_size",
  ),
  Buffer_Destroy: entry(58, 24, "buffer"),
  Buffer_ToHostBuffer: entry(70, 56, "src", "host_layout", "dst", "dst_size", "event"),
  Buffer_ReadyEvent: entry(72, 32, "buffer", "event"),
  Buffer_UnsafePointer: entry(73, 32, "buffer", "buffer_pointer"),
  TopologyDescription_Create: entry(
    82,
    56,
    "topology_name",
    "topology_name_size",
    "create_options",
    "num_options",
    "topology",
  ),
  TopologyDescription_Destroy: entry(83, 24, "topology"),
  TopologyDescription_GetDeviceDescriptions: entry(86, 40, "topology", "descriptions", "num_descriptions"),
  Compile: entry(89, 64, "topology", "program", "compile_options", "compile_options_size", "client", "executable"),
  Executable_GetCompiledMemoryStats: entry(
    96,
    112,
    "executable",
    "generated_code_size_in_bytes",
    "argument_size_in_bytes",
    "output_size_in_bytes",
    "alias_size_in_bytes",
    "temp_size_in_bytes",
    "host_generated_code_size_in_bytes",
    "host_argument_size_in_bytes",
    "host_output_size_in_bytes",
    "host_alias_size_in_bytes",
    "host_temp_size_in_bytes",
    "peak_memory_in_bytes",
  ),
  Client_DmaMap: entry(110, 40, "client", "data", "size"),
  Client_DmaUnmap: entry(111, 32, "client", "data"),
};

/** The types of the extensions that a plugin may list. */
export const EXTENSIONS = { Gpu_Custom_Call: 0, Profiler: 1, Layouts: 4 };

/** The table of the extension for layouts. */
export const LAYOUT_FUNCTIONS = {
  Layouts_MemoryLayout_Destroy: entry(0, 24, "layout"),
  Layouts_MemoryLayout_Serialize: entry(
    1,
    56,
    "layout",
    "serialized_bytes",
    "serialized_bytes_size",
    "serialized_layout",
    "serialized_layout_deleter",
  ),
  Layouts_PJRT_Client_GetDefaultLayout: entry(2, 56, "client", "type", "dims", "num_dims", "layout"),
};

export const STRUCTS = {
  Program: structType(48, "code", "code_size", "format", "format_size"),
  /** `int64_value` is in a union with the values of every other type. */
  NamedValue: structType(56, "name", "name_size", "type", "int64_value", "value_size"),
  ExecuteOptions: structType(
    144,
    "send_callbacks",
    "recv_callbacks",
    "num_send_ops",
    "num_recv_ops",
    "launch_id",
    "non_donatable_input_indices",
    "num_non_donatable_input_indices",
  ),
  Buffer_MemoryLayout: structType(
    76,
    "tiled.struct_size",
    "tiled.extension_start",
    "tiled.minor_to_major",
    "tiled.minor_to_major_size",
    "tiled.tile_dims",
    "tiled.tile_dim_sizes",
    "tiled.num_tiles",
  ),
  Buffer_MemoryLayout_Tiled: structType(56),
};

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
