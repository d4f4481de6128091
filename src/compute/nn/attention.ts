import { usageError } from "../../common/errors.js";
import { byName, parseBetween, parseFlag, parseNumber } from "../array/arguments.js";
import * as layers from "../operators/attention.js";
import { afterDrawing, generatorOf } from "../tensor/random.js";
import { Tensor } from "../tensor/tensor.js";
import type { Arguments } from "../tensor/types.js";
import { optional, required, run, runAll } from "./call.js";

export interface AttentionOptions {
  /** True where a query may see a key, or floats to add to the scores. */
  attnMask?: Tensor | null;
  dropoutP?: number;
  /** The first query sees only the first key, however many keys there are. */
  isCausal?: boolean;
  /** The default is 1 over the root of the queries' last size. */
  scale?: number;
  /** Lets each run of query heads share one head of keys and values. */
  enableGqa?: boolean;
}

const ATTENTION = ["attnMask", "dropoutP", "isCausal", "scale", "enableGqa"] as const;

/** The shapes are [..., heads, queries, size], [..., heads, keys, size] and [..., heads, keys, size of a value]. */
export function scaledDotProductAttention(
  query: Tensor,
  key: Tensor,
  value: Tensor,
  ...args: Arguments<AttentionOptions, ["attnMask", "dropoutP", "isCausal"]>
): Tensor {
  const [attnMask, dropoutP = 0, isCausal, scale, enableGqa] = byName(args, ATTENTION, 3);
  const settings = {
    dropoutP: parseBetween(dropoutP, "dropoutP", 0, 1),
    isCausal: parseFlag(isCausal, "isCausal"),
    scale: scale === undefined ? undefined : parseNumber(scale, "scale"),
    enableGqa: parseFlag(enableGqa, "enableGqa"),
  };
  if (settings.isCausal && attnMask !== undefined)
    throw usageError("expected either an attnMask or isCausal, but got both", "Make the mask causal with `tril`.");
  const operands = [required(query), required(key), required(value), optional(attnMask)];
  if (settings.dropoutP === 0) return run(layers.scaledDotProductAttention, operands, settings);
  const { context } = required(query).storage;
  return new Tensor(
    afterDrawing(context, runAll(layers.scaledDotProductAttention, [...operands, generatorOf(context)], settings)),
  );
}
