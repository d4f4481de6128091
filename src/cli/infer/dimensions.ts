import { usageError } from "../../common/errors.js";
import { splitList } from "../../common/text.js";
import { parseShape } from "../../compute/array/shape.js";
import { dimensionNamesOf, type ValueInfo } from "../../compute/array/values.js";
import { parseCount } from "../flag-values.js";

/**
 * The inputs with fixed shapes. A dynamic dimension is 1 unless `dims` sizes it.
 * @param otherwise What to do where `dims` cannot help.
 */
export function withSizes(inputs: readonly ValueInfo[], dims: string | undefined, otherwise: string): ValueInfo[] {
  const known = dimensionNamesOf(inputs);
  const sizes = new Map(
    splitList(dims?.replace(/\s*=\s*/g, "=")).map((entry) => {
      const [name = "", size = ""] = entry.split(/=(?=[^=]*$)/);
      if (known.includes(name)) return [name, parseCount(size, `--dims ${name}`, 1, `--dims ${name}=1`)];
      const fix = known.length > 0 ? `Write NAME=SIZE for any of ${known.join(", ")}.` : otherwise;
      throw usageError(`the model's inputs have no dynamic dimension "${name}"`, fix);
    }),
  );
  return inputs.map(({ name, dtype, shape, dimNames, anyRank, container }) => {
    if (anyRank || container || dtype === "string") throw usageError(`input "${name}" cannot be made up`, otherwise);
    const sized = shape.map((size, axis) => (size >= 0 ? size : (sizes.get(dimNames?.[axis] ?? "") ?? 1)));
    return { name, dtype, shape: parseShape(sized) };
  });
}
