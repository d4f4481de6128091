import { deepStrictEqual, rejects } from "node:assert";
import type { Accelerator } from "../accelerator.js";
import { isHalf } from "../array/halves.js";
import { where } from "../tensor/functions.js";
import { jit } from "../tensor/jit.js";
import { scope } from "../tensor/scope.js";
import type { Tensor } from "../tensor/tensor.js";

// The values that a runtime's own kernels, or its compiler's algebra, are apt to get wrong. Each is PyTorch's.

const INFINITY = Number.POSITIVE_INFINITY;

type Computation = (...operands: Tensor[]) => Tensor;

export function edgeRules(device: Accelerator): Record<string, () => unknown> {
  const t = device.tensor.bind(device);
  const halves = device.capabilities.tensorDTypes.filter(isHalf);
  const gives = (expected: unknown, compute: Computation, ...operands: Tensor[]) => {
    using traced = jit(compute);
    for (const form of [compute, traced]) deepStrictEqual(form(...operands).tolist(), expected);
  };
  const fails = async (code: string, compute: Computation, ...operands: Tensor[]) => {
    using traced = jit(compute);
    for (const form of [compute, traced])
      await rejects(
        async () =>
          form(...operands)
            .sum()
            .data(),
        { code },
      );
  };

  const rules = {
    "choosing by a mask keeps the sign of a zero"() {
      gives([-0, 1], (mask) => where(mask, -0, 1), t([true, false]));
      gives(
        [
          [-0, 2],
          [-0, -0],
        ],
        where,
        t([[true], [false]]),
        t([
          [-0, 2],
          [3, 4],
        ]),
        t(-0),
      );
      gives([-0, -0], (x, mask) => x.maskedFill(mask, -0), t([1, -0]), t([true, false]));
    },
    "false times infinity is NaN"() {
      gives([Number.NaN, INFINITY], (mask) => mask.mul(INFINITY), t([false, true]));
      gives(Number.NaN, (x, y) => y.mul(x.gt(0)).sum(), t([-1, 1]), t([INFINITY, 1]));
    },
    "floats are rounded at each step, and not simplified as if they were real numbers"() {
      gives([1, 2], (x) => x.div(41).floor(), t([41, 82]));
      gives([1, 2], (x, y) => x.div(y).floor(), t([41, 82]), t(41));
      gives([INFINITY], (x) => x.exp().log(), t([1000]));
      gives([0], (x) => x.add(2 ** 23).sub(2 ** 23), t([0.25]));
      gives([true], (x) => x.div(x).div(x).gt(0), t([1e30]));
    },
    "a negative divisor gives a remainder of its sign, and a quotient rounded down"() {
      gives([-2, -1], (x) => x.remainder(-3), t([1n, -1n]));
      gives([-1, 0], (x) => x.floorDivide(-3), t([1n, -1n]));
    },
    async "an integer division by zero is an error, in whatever is computed from it"() {
      const [x, y] = [t([7n, 8n]), t([2n, 0n])];
      await fails("COMPUTE_FAILED", (a, b) => a.floorDivide(b).add(a.remainder(3)), x, y);
      await fails("COMPUTE_FAILED", (a) => a.fmod(0), x);
      gives([3, 10], (a, b) => a.floorDivide(b.add(1)).add(a.remainder(3)), x, y);
    },
    async "a source that is too short for its mask is an error"() {
      const scatter: Computation = (x, mask, source) => x.maskedScatter(mask, source);
      const [x, mask] = [t([1, 2, 3]), t([true, false, true])];
      await fails("SHAPE_MISMATCH", scatter, x, mask, t([8]));
      await fails("SHAPE_MISMATCH", scatter, x, mask, t([]));
      gives([8, 2, 9], scatter, x, mask, t([8, 9]));
    },
    async "a write in place that fails is reported, and leaves the elements as they were"() {
      const x = t([6n, 7n, 8n, 9n]);
      for (const target of [x, x.narrow(0, 1, 2), x.slice(0, 0, 4, 2)]) {
        await rejects(async () => target.div_(0, { roundingMode: "trunc" }).data(), { code: "COMPUTE_FAILED" });
        deepStrictEqual(x.tolist(), [6, 7, 8, 9]);
      }
      await device.synchronize();
    },
    ...(halves.length > 0 && {
      "a 16-bit float is made again from its data, and is divided by a scalar as in PyTorch"() {
        for (const dtype of halves) {
          gives([1, 2], (x) => x, t(t([1, 2], { dtype }).dataSync(), { dtype }));
          const rest = dtype === "float16" ? 0.083740234375 : 0.140625;
          gives([rest], (x) => x.remainder(0.3), t([100], { dtype }));
        }
      },
    }),
  };
  return Object.fromEntries(Object.entries(rules).map(([rule, check]) => [rule, () => scope<unknown>(check)]));
}
