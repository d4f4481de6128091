import { range } from "../../../common/collections.js";
import { orUndefined } from "../../../common/errors.js";
import { koffi } from "../../../host/native.js";
import type { ValueInfo } from "../../array/values.js";
import type { Ort, Pointer } from "./api.js";
import { ONNX_TYPES, readTensorType, unsupported } from "./values.js";

type ValueType = Omit<ValueInfo, "name">;
type List = "Input" | "Output" | "OverridableInitializer";

export function readSignature(ort: Ort, session: Pointer, list: List): ValueInfo[] {
  const { api, allocator } = ort;
  const read = (index: number) => {
    const text = ort.get(api[`SessionGet${list}Name`], session, index, allocator);
    const name = koffi().decode.string(text);
    ort.check(api.AllocatorFree(allocator, text));
    return { name, ...takeType(ort, ort.get(api[`SessionGet${list}TypeInfo`], session, index)) };
  };
  const indices = range(ort.count(api[`SessionGet${list}Count`], session));
  if (list !== "OverridableInitializer") return indices.map(read);
  // One of a type that cannot be passed keeps its default, which is no reason to refuse the model.
  return indices.flatMap((index) => orUndefined(() => read(index)) ?? []);
}

/** Releases `info`. */
function takeType(ort: Ort, info: Pointer): ValueType {
  const { api } = ort;
  const get = ort.get.bind(ort);
  try {
    switch (ort.count(api.GetOnnxTypeFromTypeInfo, info)) {
      case ONNX_TYPES.tensor:
        return describeTensor(ort, get(api.CastTypeInfoToTensorInfo, info));
      case ONNX_TYPES.sequence: {
        const element = get(api.GetSequenceElementType, get(api.CastTypeInfoToSequenceTypeInfo, info));
        return { ...takeType(ort, element), container: "sequence" };
      }
      case ONNX_TYPES.map: {
        const value = get(api.GetMapValueType, get(api.CastTypeInfoToMapTypeInfo, info));
        return { ...takeType(ort, value), container: "map" };
      }
      case ONNX_TYPES.optional: {
        const content = get(api.GetOptionalContainedTypeInfo, get(api.CastTypeInfoToOptionalTypeInfo, info));
        return { ...takeType(ort, content), optional: true };
      }
      default:
        throw unsupported("a sparse or opaque value");
    }
  } finally {
    api.ReleaseTypeInfo(info);
  }
}

function describeTensor(ort: Ort, info: Pointer): ValueType {
  const type = readTensorType(ort, info);
  if (!ort.api.TensorTypeAndShape_HasShape(info)) return { ...type, anyRank: true };
  if (!type.shape.includes(-1)) return type;
  const names = new BigUint64Array(type.shape.length);
  ort.check(ort.api.GetSymbolicDimensions(info, names, names.length));
  return { ...type, dimNames: Array.from(names, (name) => koffi().decode.string(name)) };
}
