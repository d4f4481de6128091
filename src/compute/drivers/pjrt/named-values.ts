import { range } from "../../../common/collections.js";
import { type Field, type Pointer, readText, readWords, STRUCT_SIZES, Struct, sized } from "./abi.js";

// The options that PJRT takes, and the attributes that it gives.

export type NamedValues = Record<string, string | number | boolean | number[] | { float: number }>;

const TYPES = { string: 0, integer: 1, list: 2, float: 3, bool: 4 };
const WORDS = STRUCT_SIZES.NamedValue / 8;

/** Two fields: the array and its length. */
export function encodeNamedValues(values: NamedValues): [Field, number] {
  const structs = Object.entries(values).map(
    ([name, value]) => new Struct(STRUCT_SIZES.NamedValue, [...sized(name), ...typed(value)]),
  );
  const array = BigUint64Array.from(structs.flatMap(({ words }) => [...words.subarray(0, WORDS)]));
  // The names and lists must live as long as the array does.
  return [Object.assign(array, { structs }), structs.length];
}

function typed(value: NamedValues[string]): Field[] {
  if (typeof value === "string") return [TYPES.string, ...sized(value)];
  if (Array.isArray(value)) return [TYPES.list, BigInt64Array.from(value, BigInt), value.length];
  if (typeof value === "object")
    return [TYPES.float, Buffer.from(Float32Array.of(value.float).buffer).readUInt32LE(), 1];
  return [typeof value === "boolean" ? TYPES.bool : TYPES.integer, Number(value), 1];
}

/** Only the integers and their lists. */
export function decodeNamedValues(address: Pointer, count: number): Record<string, number | number[]> {
  const entries = range(count).flatMap((index) => {
    const words = readWords(address + BigInt(index * STRUCT_SIZES.NamedValue), WORDS);
    const [, , name = 0n, nameLength, type = 0n, value = 0n, length] = words;
    const kind = Number(BigInt.asUintN(32, type));
    if (kind !== TYPES.integer && kind !== TYPES.list) return [];
    return [
      [
        readText(name, Number(nameLength)),
        kind === TYPES.list ? readWords(value, Number(length)).map(Number) : Number(value),
      ],
    ];
  });
  return Object.fromEntries(entries);
}
