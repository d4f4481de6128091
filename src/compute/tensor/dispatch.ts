import { LRUCache } from "lru-cache";
import { ChipmuxError, usageError } from "../../common/errors.js";
import { describe } from "../array/describe.js";
import { isScalar, type ScalarValue } from "../array/scalar.js";
import { type Context, deviceMismatch } from "../device/context.js";
import { perDevice } from "../device/per-device.js";
import type { Node } from "../graph/node.js";
import { type Operand, scalarDType } from "../operators/operand.js";
import type { Operator } from "../operators/operator.js";
import { Feeds } from "./feeds.js";
import { Plan } from "./plan.js";
import { scalarOperand } from "./scalars.js";
import { Trace } from "./trace.js";
import { View } from "./view.js";

const MOST_PLANS = 512;

/** The plan of each operator that has run eagerly, by the operator's name, its settings and its operands' keys. */
const plansOf = perDevice(
  () => new LRUCache<string, Plan>({ max: MOST_PLANS, dispose: (plan) => plan.free() }),
  (plans) => plans.clear(),
);

/** Runs an operator with one result, or traces it. */
export function apply(operator: Operator, operands: readonly unknown[]): View;
export function apply<S>(operator: Operator<S>, operands: readonly unknown[], settings: S, context?: Context): View;
export function apply<S>(operator: Operator<S>, operands: readonly unknown[], settings?: S, context?: Context): View {
  return applyAll(operator, operands, settings as S, context)[0] as View;
}

/**
 * Runs an operator, or adds it to the current trace. Every eager operation comes through here, so one pass over the
 * operands checks them, finds their context and builds the key of the plan.
 * @param operands Views and scalars. Anything else that a caller has passed is refused here.
 * @param settings Must have been checked, since their text is part of the key.
 * @param owner Needed if no operand is a tensor.
 */
export function applyAll<S>(operator: Operator<S>, operands: readonly unknown[], settings: S, owner?: Context): View[] {
  let context = owner?.assertOpen();
  let key = settings === undefined ? operator.name : `${operator.name} ${settings};`;
  for (let index = 0; index < operands.length; index++) {
    const operand = operands[index];
    if (operand instanceof View) {
      const { context: own } = operand.live().storage;
      context ??= own;
      if (own.device !== context.device)
        throw deviceMismatch("every operand", context.device, own.device, "Move it with `to`.");
      key += operand.key;
    } else {
      key += scalarKey(operator, operand, index);
    }
  }

  const where = context as Context;
  const given = operands as readonly (View | ScalarValue)[];
  try {
    const trace = Trace.current;
    if (trace) return addToTrace(trace, operator, given, settings, where);
    const plan = plansOf(where.device).get(key) ?? makePlan(operator, given, settings, where, key);
    return plan.run(where, given);
  } catch (error) {
    if (!(error instanceof ChipmuxError)) throw error;
    throw new ChipmuxError(error.code, `${operator.name}: ${error.message}`, error.fix, { cause: error.cause });
  }
}

function scalarKey<S>({ name, takesScalar }: Operator<S>, operand: unknown, index: number): string {
  const allowed = takesScalar[index] ?? takesScalar.at(-1);
  if (allowed && isScalar(operand)) return scalarDType(operand);
  const message = `${name}: expected a Tensor${allowed ? " or a number" : ""}, but got ${describe(operand)}`;
  throw usageError(message, "Make a tensor with accelerator.tensor(data).");
}

function lower<S>(operator: Operator<S>, operands: Operand[], settings: S): Node[] {
  return [operator.lower(operands, settings)].flat();
}

function addToTrace<S>(
  trace: Trace,
  operator: Operator<S>,
  operands: readonly (View | ScalarValue)[],
  settings: S,
  context: Context,
): View[] {
  const symbolic = operands.map((operand) => trace.operand(operand));
  return lower(operator, symbolic, settings).map((node) => trace.result(context, node));
}

/** Lowers the operator on an input node for each operand, compiles that graph, and keeps the plan under `key`. */
function makePlan<S>(
  operator: Operator<S>,
  operands: readonly (View | ScalarValue)[],
  settings: S,
  { device }: Context,
  key: string,
): Plan {
  const feeds = new Feeds();
  const symbolic = operands.map((operand, index) =>
    operand instanceof View
      ? feeds.operand(operand, index)
      : scalarOperand(operand, (dtype, exact) => feeds.scalar(dtype, exact, index)),
  );
  const plan = new Plan(
    device,
    feeds,
    lower(operator, symbolic, settings),
    operator.isInPlace && [symbolic[0] as Node],
  );
  plansOf(device).set(key, plan);
  return plan;
}
