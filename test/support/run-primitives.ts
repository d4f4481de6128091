import { expect } from "vitest";
import { range } from "../../src/common/collections.js";
import { TENSOR_DTYPES } from "../../src/compute/array/dtype.js";
import { specOf } from "../../src/compute/array/shape.js";
import type { HostArray } from "../../src/compute/array/values.js";
import { Context } from "../../src/compute/device/context.js";
import * as g from "../../src/compute/graph/build.js";
import { branch, loop } from "../../src/compute/graph/control.js";
import { graphOf, type Node } from "../../src/compute/graph/node.js";
import type { Accelerator } from "../../src/index.js";
import { casesOf, Dice, indicesOf } from "./primitives.js";

/** As float64. */
function compute(device: Accelerator, { inputs }: Dice, results: Node[]): number[][] {
  const { tensors } = Context.of(device).device;
  const graph = graphOf(results.map((node) => g.cast(node, "float64")));
  const executable = tensors.compile(graph);
  try {
    const outputs = executable.runSync(
      graph.inputs.map((node) => inputs.get(node) as HostArray),
      { toHost: true },
    );
    return outputs.map((output) => Array.from((output as HostArray).data as Float64Array));
  } finally {
    executable.free();
  }
}

export function expectPrimitive(device: Accelerator, name: string, casesForEachDType: number): void {
  const dice = new Dice(1);
  const cases = casesOf(
    name,
    dice,
    range(casesForEachDType).flatMap(() => TENSOR_DTYPES),
  );
  const actual = compute(
    device,
    dice,
    cases.map(([node]) => node),
  );
  const withoutMinusZero = (values: number[] = []) => values.map((value) => value + 0);
  expect(cases.length).toBeGreaterThan(5 * casesForEachDType);
  for (const [index, [node, at]] of cases.entries()) {
    const what = `case ${index}, ${specOf(node.dtype, node.shape).key}`;
    expect(withoutMinusZero(actual[index]), what).toEqual(withoutMinusZero(indicesOf(node.shape).map(at)));
  }
}

/** A failure counts only in a region that runs, and ends a loop that would otherwise never end. */
export function expectFailuresInRegions(device: Accelerator): void {
  const dice = new Dice(1);
  const integer = (value: number) => dice.input("int32", [], [value]).node;
  const quotientIf = (isWanted: number, divisor: number) => {
    const [condition, a, b] = [g.ne(integer(isWanted), 0), integer(6), integer(divisor)];
    return compute(
      device,
      dice,
      branch(
        condition,
        () => [g.div(a, b)],
        () => [a],
      ),
    );
  };
  expect([quotientIf(1, 2), quotientIf(0, 0)]).toEqual([[[3]], [[6]]]);
  expect(() => quotientIf(1, 0)).toThrow(/division by zero/i);
  const endless = loop(
    [integer(0)],
    () => g.constant(true, "bool"),
    ([n]) => [g.requiring("indexInRange", g.lt(n as Node, 5), g.add(n as Node, 1))],
  );
  expect(() => compute(device, dice, endless)).toThrow(/an index is out of range/);
}
