import { range } from "../../../../common/collections.js";
import { STRUCTS } from "./abi.js";
import { type Fields, type Pointer, Struct, sized } from "./struct.js";

// The options that PJRT takes, and the attributes that it gives.

export type NamedValues = Record<string, string | number | boolean | number[] | { float: number }>;

const TYPES = { string: 0, integer: 1, list: 2, float: 3, bool: 4 };
const { NamedValue } = STRUCTS;

export function encodeOptions(values: NamedValues): Fields<"create_options" | "num_options"> {
  const structs = Object.entries(values).map(([name, value]) =>
    Struct.of(NamedValue, { ...sized("name", name), ...typed(value) }),
  );
  const array = BigUint64Array.from(structs.flatMap(({ words }) => [...words.subarray(0, NamedValue.size / 8)]));
  // The names and lists must live as long as the array does.
  return { create_options: Object.assign(array, { structs }), num_options: structs.length };
}

function typed(value: NamedValues[string]): Fields<"type" | "int64_value" | "value_size"> {
  const listed = (type: number, items: Uint8Array | BigInt64Array) => ({
    type,
    int64_value: items,
    value_size: items.length,
  });
  const single = (type: number, bits: number) => ({ type, int64_value: bits, value_size: 1 });
  if (typeof value === "string") return listed(TYPES.string, Buffer.from(value));
  if (Array.isArray(value)) return listed(TYPES.list, BigInt64Array.from(value, BigInt));
  if (typeof value === "object")
    return single(TYPES.float, Buffer.from(Float32Array.of(value.float).buffer).readUInt32LE());
  return single(typeof value === "boolean" ? TYPES.bool : TYPES.integer, Number(value));
}

/** Only the integers and their lists. */
export function decodeNamedValues(address: Pointer, count: number): Record<string, number | number[]> {
  const entries = range(count).flatMap((index) => {
    const entry = Struct.at(NamedValue, address + BigInt(index * NamedValue.size));
    // The rest of its word is padding.
    const type = Number(BigInt.asUintN(32, entry.pointer("type")));
    if (type !== TYPES.integer && type !== TYPES.list) return [];
    const value =
      type === TYPES.list ? entry.list("int64_value", "value_size").map(Number) : entry.number("int64_value");
    return [[entry.text("name", "name_size"), value]];
  });
  return Object.fromEntries(entries);
}
