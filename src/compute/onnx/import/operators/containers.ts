import { outOfRange } from "../../../array/shape.js";
import { axisOf, dim } from "../../../graph/axes.js";
import * as g from "../../../graph/build.js";
import type { Node } from "../../../graph/node.js";
import * as structure from "../../../operators/structure.js";
import { BODY, type Definitions, defineControl, defineOnValues, IGNORED, NUMBER, number } from "../definition.js";
import type { Value } from "../values.js";
import { apply, stack } from "./common.js";
import { runsOf, split } from "./shapes.js";

// Sequences and optionals. Their lengths and presence count as shapes do, so only their arrays reach the device.

/** @param room 1 where the position may be the end. */
function positionIn(items: Value[], given: number, room = 0): number {
  if (given >= -items.length && given < items.length + room) return given < 0 ? given + items.length : given;
  throw outOfRange(`expected a position in a sequence of ${items.length}, but got ${given}`, "Check the position.");
}

export const CONTAINERS: Definitions = {
  SequenceEmpty: defineOnValues({ dtype: IGNORED }, () => [[]]),
  SequenceConstruct: defineOnValues({}, (items: Value[]) => [items]),
  SequenceLength: defineOnValues({}, ([items]: [Value[]]) => [g.constant(items.length, "int64")]),
  SequenceAt: defineOnValues({}, ([items, at]: [Value[], Node], _, call) => [
    items[positionIn(items, call.number(at))] as Value,
  ]),
  SequenceInsert: defineOnValues({}, ([items, item, at]: [Value[], Value, Node?], _, call) => [
    items.toSpliced(at ? positionIn(items, call.number(at), 1) : items.length, 0, item),
  ]),
  SequenceErase: defineOnValues({}, ([items, at]: [Value[], Node?], _, call) => [
    items.toSpliced(positionIn(items, at ? call.number(at) : -1), 1),
  ]),
  SplitToSequence: defineOnValues(
    { axis: number(0), keepdims: number(1) },
    ([x, given]: [Node, Node?], { axis, keepdims }, call) => {
      const sizes =
        given?.shape.length === 1 ? call.numbers(given) : runsOf(dim(x, axis), given ? call.number(given) : 1);
      const parts = split(x, axis, sizes);
      return [given || keepdims ? parts : parts.map((part) => g.reshape(part, x.shape.toSpliced(axis, 1)))];
    },
  ),
  ConcatFromSequence: defineOnValues({ axis: NUMBER, new_axis: number(0) }, ([parts]: [[Node]], { axis, new_axis }) => [
    new_axis ? stack(parts, axisOf(axis, parts[0].shape.length + 1)) : apply(structure.cat, parts, axis),
  ]),
  SequenceMap: defineControl({ body: BODY }, function* (inputs: [Value[], ...Value[]], { body }, call) {
    const results: Value[][] = [];
    for (const index of inputs[0].keys())
      results.push(
        yield* call.run(
          body,
          inputs.map((input) => (Array.isArray(input) ? input[index] : input)),
          results,
        ),
      );
    return body.outputs.map((_, output) => results.map((each) => each[output] as Value));
  }),

  Optional: defineOnValues({ type: IGNORED }, ([content = null]: [Value?]) => [content]),
  OptionalHasElement: defineOnValues({}, ([content = null]: [Value?]) => [g.constant(content !== null, "bool")]),
  OptionalGetElement: defineOnValues({}, ([content]: [Value]) => {
    if (content === null) throw outOfRange("its optional is empty", "Give the input.");
    return [content];
  }),
};
