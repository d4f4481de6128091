import { spawnSync } from "node:child_process";
import { expect, test } from "vitest";
import * as abi from "../../src/compute/drivers/veda/abi.js";
import { vedaPackages } from "./veda-host.js";

/** The compiler's complaints about C++ that follows the headers in NEC's wheels. */
function errorsOf(lines: string[]): string[] {
  const folders = ["veda", "veda/tensors", "tungl"].map((name) => `-I${vedaPackages()}/${name}/include`);
  const headers = ["cstddef", "veda.h", "veda/tensors/api.h", "tungl/api.h"].map((name) => `#include <${name}>`);
  const input = [...headers, ...lines].join("\n");
  const { stderr, status } = spawnSync("c++", ["-std=c++17", "-fsyntax-only", "-w", ...folders, "-x", "c++", "-"], {
    input,
    encoding: "utf8",
  });
  const errors = stderr.split("\n").filter((line) => line.includes("error"));
  expect(status === 0).toBe(errors.length === 0);
  return errors;
}

/** It compiles only if the header has a function of this name and exactly this type. */
const hasType = (name: string, parameters: string, result = "VEDAresult") =>
  `${result} (*const is_${name})(${parameters}) = ${name};`;

test("every function that we bind has the parameters that its header gives it", () => {
  const functions = Object.entries({ ...abi.VEDA_FUNCTIONS, ...abi.TENSOR_FUNCTIONS });
  expect(errorsOf(functions.map(([name, parameters]) => hasType(name, parameters)))).toEqual([]);
  expect(errorsOf([hasType("vedaMemPtr", "void **, int"), hasType("vedaAbsent", "")])).toHaveLength(2);
});

test("the logger's level is an int, and 0 is below its errors", () => {
  expect(abi.SET_LOG_LEVEL).toBe("void tungl_set_level(int level)");
  const sizes = "static_assert(sizeof(tungl_level_t) == sizeof(int) && TUNGL_LEVEL_ERROR > 0);";
  expect(errorsOf([hasType("tungl_set_level", "tungl_level_t", "void"), sizes])).toEqual([]);
});

test("every type is as large as the words that we pass for it", () => {
  const sizes = Object.entries(abi.TYPES).map(
    ([name, words]) =>
      `static_assert(sizeof(${name}) == ${words.map((word) => `sizeof(${word})`).join(" + ")}, "${name}");`,
  );
  // A structure that is not trivial to copy would not travel in registers.
  const fields = "static_assert(offsetof(VEDAfunction, kernel) == 8 && __is_trivially_copyable(VEDAfunction));";
  expect(errorsOf([...sizes, fields])).toEqual([]);
});

test("every constant has its header's value", () => {
  const { VEDA_ERROR, VEDA_CONTEXT_MODE, DTYPE, UNARY, BINARY, BITWISE, REDUCE } = abi;
  const enums = [
    ...Object.entries({ VEDA_ERROR, VEDA_CONTEXT_MODE }),
    ...Object.entries({ DTYPE, UNARY, BINARY, BITWISE, REDUCE }).map(
      ([name, values]) => [`VEDA_TENSORS_${name}`, values] as const,
    ),
  ];
  const checks = enums.flatMap(([prefix, values]) =>
    Object.entries(values).map(([name, value]) => `static_assert(${prefix}_${name} == ${value}, "${name}");`),
  );
  expect(errorsOf([...checks, "static_assert(VEDA_SUCCESS == 0);"])).toEqual([]);
});
