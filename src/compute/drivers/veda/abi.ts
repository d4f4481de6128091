import type { DType } from "../../array/dtype.js";

// What we use of the C interfaces of VEDA, veda-tensors and their logger, in the words of their headers.

/** The words in which each named type travels. */
export const TYPES: Record<string, string[]> = {
  VEDAargs: ["void *"],
  VEDAcontext: ["void *"],
  VEDAdevice: ["int"],
  VEDAdeviceptr: ["uint64_t"],
  // A structure, of the kernel's address and its name.
  VEDAfunction: ["uint64_t", "uint64_t"],
  VEDAmodule: ["void *"],
  VEDAresult: ["int"],
  VEDAstream: ["int"],
  VEDATensors_binary_op: ["int"],
  VEDATensors_bitwise_op: ["int"],
  VEDATensors_chandle: ["void *"],
  VEDATensors_dtype: ["int"],
  VEDATensors_reduce_op: ["int"],
  VEDATensors_unary_op: ["int"],
};

/** The parameters of each function. All return a `VEDAresult`. After a fault, the blocking twins of `…Async` abort. */
export const VEDA_FUNCTIONS = {
  vedaInit: "uint32_t",
  vedaExit: "",
  vedaGetVersion: "const char **",
  vedaGetErrorName: "VEDAresult, const char **",
  vedaDeviceGetCount: "int *",
  vedaDeviceGetPhysicalId: "int *, VEDAdevice",
  vedaDeviceTotalMem: "size_t *, VEDAdevice",
  vedaDevicePrimaryCtxGetState: "VEDAdevice, uint32_t *, int *",
  vedaCtxCreate: "VEDAcontext *, int, VEDAdevice",
  vedaCtxDestroy: "VEDAcontext",
  vedaStreamSynchronize: "VEDAstream",
  vedaMemAllocAsync: "VEDAdeviceptr *, size_t, VEDAstream",
  vedaMemFreeAsync: "VEDAdeviceptr, VEDAstream",
  vedaMemPtr: "void **, VEDAdeviceptr",
  vedaMemcpyHtoDAsync: "VEDAdeviceptr, const void *, size_t, VEDAstream",
  vedaMemcpyDtoHAsync: "void *, VEDAdeviceptr, size_t, VEDAstream",
  vedaMemcpyDtoDAsync: "VEDAdeviceptr, VEDAdeviceptr, size_t, VEDAstream",
  vedaMemsetD8Async: "VEDAdeviceptr, uint8_t, size_t, VEDAstream",
  vedaMemsetD16Async: "VEDAdeviceptr, uint16_t, size_t, VEDAstream",
  vedaMemsetD32Async: "VEDAdeviceptr, uint32_t, size_t, VEDAstream",
  vedaMemsetD64Async: "VEDAdeviceptr, uint64_t, size_t, VEDAstream",
  vedaModuleLoad: "VEDAmodule *, const char *",
  vedaModuleGetFunction: "VEDAfunction *, VEDAmodule, const char *",
  vedaModuleUnload: "VEDAmodule",
  vedaArgsCreate: "VEDAargs *",
  vedaArgsSetPtr: "VEDAargs, int, VEDAdeviceptr",
  vedaArgsSetVPtr: "VEDAargs, int, VEDAdeviceptr",
  vedaArgsSetI8: "VEDAargs, int, int8_t",
  vedaArgsSetI16: "VEDAargs, int, int16_t",
  vedaArgsSetI32: "VEDAargs, int, int32_t",
  vedaArgsSetI64: "VEDAargs, int, int64_t",
  vedaArgsSetU8: "VEDAargs, int, uint8_t",
  vedaArgsSetU16: "VEDAargs, int, uint16_t",
  vedaArgsSetU32: "VEDAargs, int, uint32_t",
  vedaArgsSetU64: "VEDAargs, int, uint64_t",
  vedaArgsSetF32: "VEDAargs, int, float",
  vedaArgsSetF64: "VEDAargs, int, double",
  vedaLaunchKernelEx: "VEDAfunction, VEDAstream, VEDAargs, int, uint64_t *",
};

/** Most kernels take the handle, then the pointers with the output first, then sizes, and then the rest. */
const kernel = (pointers: number, sizes: number, rest: string) =>
  `VEDATensors_chandle, ${"VEDAdeviceptr, ".repeat(pointers)}${"size_t, ".repeat(sizes)}${rest}`;

export const TENSOR_FUNCTIONS = {
  veda_tensors_get_handle_by_ctx: "VEDATensors_handle *, VEDAcontext",
  veda_tensors_destroy_handle: "VEDATensors_chandle",
  veda_tensors_ll_arange_int: kernel(1, 0, "VEDATensors_dtype, size_t, int64_t, int64_t"),
  veda_tensors_ll_binary: kernel(3, 3, "VEDATensors_binary_op, VEDATensors_dtype"),
  veda_tensors_ll_bitwise: kernel(3, 3, "VEDATensors_bitwise_op, VEDATensors_dtype"),
  veda_tensors_ll_cat:
    "VEDATensors_chandle, int, const VEDAdeviceptr *, const size_t *, int, const size_t *, VEDAdeviceptr, int, VEDATensors_dtype",
  veda_tensors_ll_convert: kernel(2, 1, "VEDATensors_dtype, VEDATensors_dtype"),
  veda_tensors_ll_count: kernel(1, 1, "VEDATensors_dtype, size_t *"),
  veda_tensors_ll_masked_scatter: kernel(3, 1, "VEDATensors_dtype"),
  veda_tensors_ll_masked_select: kernel(3, 2, "VEDATensors_dtype"),
  veda_tensors_ll_prefix_sum: kernel(3, 3, "VEDATensors_dtype, int"),
  veda_tensors_ll_reduce: kernel(2, 1, "VEDATensors_reduce_op, VEDATensors_dtype"),
  veda_tensors_ll_reduce_dim: kernel(3, 3, "VEDATensors_reduce_op, VEDATensors_dtype"),
  veda_tensors_ll_select: kernel(2, 4, "VEDATensors_dtype"),
  veda_tensors_ll_transpose: kernel(2, 2, "VEDATensors_dtype"),
  veda_tensors_ll_unary_t: kernel(2, 2, "VEDATensors_unary_op, VEDATensors_dtype"),
  veda_tensors_ll_unary_tt: kernel(3, 3, "VEDATensors_unary_op, VEDATensors_dtype"),
  veda_tensors_ll_where: kernel(4, 4, "VEDATensors_dtype, VEDATensors_dtype"),
};

export const SET_LOG_LEVEL = "void tungl_set_level(int level)";

export const VEDA_ERROR = {
  ALREADY_INITIALIZED: 1,
  FUNCTION_NOT_FOUND: 7,
  MODULE_NOT_FOUND: 17,
  UNKNOWN_VEDA_ARCHITECTURE: 56,
};
export const VEDA_CONTEXT_MODE = { OMP: 0 };

export const DTYPE = { S8: 0, S16: 1, S32: 2, S64: 3, U8: 4, F32: 8, F64: 9 };
export const UNARY = {
  ABS: 0,
  SQRT: 1,
  SIN: 3,
  COS: 4,
  TAN: 5,
  EXP: 6,
  LOG: 7,
  MIN: 8,
  MAX: 9,
  FLOOR: 11,
  ADD: 12,
  SUB: 13,
  MUL: 14,
  DIV: 15,
  RECIPROCAL: 16,
  NEG: 24,
  POW: 26,
};
export const BINARY = { EQ: 0, LT: 2, LE: 3 };
export const BITWISE = { AND: 0, OR: 1, XOR: 2 };
export const REDUCE = { MIN: 0, MAX: 1, SUM: 3 };

/** The 16-bit floats are only names to the library, and abort the process when used. */
export const DTYPE_CODES: Partial<Record<DType, number>> = {
  bool: DTYPE.S8,
  uint8: DTYPE.U8,
  int8: DTYPE.S8,
  int16: DTYPE.S16,
  int32: DTYPE.S32,
  int64: DTYPE.S64,
  float32: DTYPE.F32,
  float64: DTYPE.F64,
};
