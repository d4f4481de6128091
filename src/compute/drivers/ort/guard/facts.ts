import { attributeOf } from "../../../onnx/outline.js";
import { ELEMENT_TYPES, type Node, type Weight } from "../../../onnx/schema.js";

// What ONNX's standard operators tell of their results, as far as it bears on a division.

/** Narrower integers are divided as int32, so only the first two can trap. */
export type Kind = "int32" | "int64" | "uint64" | "other";

/** Whatever is absent is not known. A sequence or an optional has the facts of its elements. */
export interface Facts {
  kind?: Kind;
  /** Every element comes from this constant, or is a size or a position, which is never negative. */
  origin?: Weight | "sizes";
}

export function kindOf(elementType: number | undefined): Kind | undefined {
  if (!elementType) return undefined;
  return (["int32", "int64", "uint64"] as const).find((kind) => ELEMENT_TYPES[kind] === elementType) ?? "other";
}

export function factsOfConstant(weight: Weight): Facts {
  return { kind: kindOf(weight.elementType), origin: weight };
}

type Rule = (inputs: Facts[], node: Node, output: number) => Facts;

const likeFirstInput: Rule = ([first]) => ({ kind: first?.kind });

/** An attribute gives the type. */
const named =
  (name: string, otherwise: Rule): Rule =>
  (inputs, node, output) => {
    const attribute = attributeOf(node, name);
    if (!attribute) return otherwise(inputs, node, output);
    return attribute.reference ? {} : { kind: kindOf(attribute.tensor?.elementType ?? attribute.integer) };
  };

const always = (kind: Kind) => () => ({ kind });

const cast: Rule = (inputs, node, output) => {
  const { kind } = named("to", () => ({ kind: inputs[1]?.kind }))(inputs, node, output);
  const [from = {}] = inputs;
  const keepsValues = kind === from.kind || (kind === "int64" && from.kind === "int32");
  return { kind, origin: keepsValues ? from.origin : undefined };
};

const constant: Rule = (_, { attributes: [value] = [] }) => {
  if (!value || value.reference) return {};
  if (value.tensor) return factsOfConstant(value.tensor);
  if (value.name?.startsWith("value_int"))
    return factsOfConstant({ span: value.span, elementType: ELEMENT_TYPES.int64 });
  return value.name?.startsWith("value_") ? { kind: "other" } : {};
};

/** For the operators that `likeFirstInput` would get wrong, or of which more can be said. */
const RULES: [operators: string, Rule][] = [
  ["Identity Reshape Flatten Squeeze Unsqueeze Transpose Expand Tile Gather Slice Split", ([first]) => first ?? {}],
  ["Add Sub Mul Div Mod Min Max MatMul Concat", (inputs) => ({ kind: inputs.find(({ kind }) => kind)?.kind })],
  ["Shape Size NonZero ArgMax ArgMin SequenceLength NonMaxSuppression", () => ({ kind: "int64", origin: "sizes" })],
  ["TopK MaxPool Unique StringSplit", ([first], _, output) => ({ kind: output > 0 ? "int64" : first?.kind })],
  ["ConvInteger MatMulInteger", always("int32")],
  ["Equal Greater GreaterOrEqual Less LessOrEqual OptionalHasElement TfIdfVectorizer", always("other")],
  ["QuantizeLinear DequantizeLinear RandomNormal RandomNormalLike RandomUniform RandomUniformLike", always("other")],
  ["Sqrt Exp Log Sigmoid Tanh Softmax", always("other")],
  ["Where", ([, a, b]) => ({ kind: a?.kind ?? b?.kind })],
  ["OneHot", ([, , values]) => ({ kind: values?.kind })],
  ["If Loop Scan SequenceMap", () => ({})],
  ["Constant", constant],
  ["Cast CastLike", cast],
  ["BitCast", named("to", () => ({}))],
  ["ConstantOfShape", named("value", always("other"))],
  ["Bernoulli EyeLike", named("dtype", likeFirstInput)],
  ["Multinomial", named("dtype", always("int32"))],
  ["SequenceEmpty", named("dtype", always("other"))],
  ["BlackmanWindow HammingWindow HannWindow MelWeightMatrix", named("output_datatype", always("other"))],
];
const RULES_BY_OPERATOR = new Map(RULES.flatMap(([operators, rule]) => operators.split(" ").map((op) => [op, rule])));

/** For a standard operator, whose subgraphs it does not look into. */
export function factsOfOutputs(node: Node, inputs: Facts[]): Facts[] {
  const rule = RULES_BY_OPERATOR.get(node.op ?? "") ?? likeFirstInput;
  return (node.outputs ?? []).map((_, output) => rule(inputs, node, output));
}
