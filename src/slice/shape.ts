import { groupBy, withoutUndefined } from "../common/collections.js";
import { ChipmuxError, usageError } from "../common/errors.js";
import { listChoices } from "../common/text.js";
import { parseAcceleratorType } from "../vendors/tpu/accelerator-type.js";
import type { SliceStatus } from "./list-types.js";
import type { Shape } from "./protocol.js";

export function shapeOf(name: string): Shape {
  const { type, generation, chips, chipsPerHost, topology } = parseAcceleratorType(name);
  const size = type.split("-")[1];
  const spellings = generation.types?.prefixes.map((prefix) => `${prefix}-${size}`) ?? [];
  return withoutUndefined({
    type,
    spellings,
    chips,
    chipsPerHost,
    topology: /-\d+x/i.test(name) ? topology.join("x") : undefined,
  });
}

export function requireSlices(slices: readonly SliceStatus[]): readonly SliceStatus[] {
  if (slices.length > 0) return slices;
  const fix = "Ray must be running on the TPU hosts, with their slice's name and worker ids; see `chipmux slice up`.";
  throw new ChipmuxError("NO_SUCH_SLICE", "the cluster has no TPU slice", fix);
}

/**
 * The shape that was asked for, or else the cluster's only one. Throws if the cluster has fewer such slices.
 * @param patient Whether more may come in time. A cluster that has only other types still means a mistake.
 */
export function chooseShape(
  slices: readonly SliceStatus[],
  wanted: Shape | undefined,
  count: number,
  patient = false,
): Shape {
  if (patient && wanted && slices.length === 0) return wanted;
  const byType = groupBy(requireSlices(slices), ({ type }) => type);
  const offer = [...byType].map(([type, { length }]) => `${length} × ${type}`).join(", ");
  const types = [...byType.keys()];
  if (!wanted && types.length > 1)
    throw usageError("the cluster has slices of several types", `Choose with --type ${listChoices(types)}.`);
  const shape = wanted ?? shapeOf(types[0] as string);
  const found = byType.get(shape.type)?.filter(({ topology }) => topology === (shape.topology ?? topology)).length ?? 0;
  if (found >= (patient ? 1 : count)) return shape;
  const name = [shape.type, ...(shape.topology ? [`as ${shape.topology}`] : [])].join(" ");
  const message = found === 0 ? `the cluster has no ${name}` : `expected ${count} slices of ${name}, found ${found}`;
  throw new ChipmuxError(
    "NO_SUCH_SLICE",
    message,
    `It has ${offer}.${found > 0 ? " With --wait, a run waits for more." : ""}`,
  );
}
