import type { Node } from "../graph/node.js";
import type { Operand } from "./operand.js";

/**
 * One of PyTorch's operators, as the primitives that compute it. This one definition serves eager calls and traces, on
 * every driver.
 */
export interface Operator<Settings = undefined> {
  readonly name: string;
  /** For each operand, whether it may be a scalar. The last entry stands for any further ones. */
  readonly takesScalar: readonly boolean[];
  /** Its result is going to replace its first operand, whose memory it may take. */
  readonly isInPlace?: true;
  /** Runs once for each mix of dtypes, shapes and settings, and throws for one that PyTorch refuses. */
  lower(operands: Operand[], settings: Settings): Node | Node[];
}

type Lowering<Operands, Settings> = (operands: Operands, settings: Settings) => Node | Node[];

/** @param kinds A letter for each operand: `t` for a tensor, or `s` for a tensor or a scalar. */
export function operator<Operands extends (Operand | undefined)[], Settings = undefined>(
  name: string,
  kinds: string,
  lower: Lowering<Operands, Settings>,
): Operator<Settings> {
  const takesScalar = [...kinds].map((kind) => kind === "s");
  return { name, takesScalar, lower: lower as Lowering<unknown, Settings> };
}

export function inPlace<Settings>(original: Operator<Settings>): Operator<Settings> {
  return { ...original, name: `${original.name}_`, isInPlace: true };
}
