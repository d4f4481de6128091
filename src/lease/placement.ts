import { groupBy, range } from "../common/collections.js";

export interface Placeable {
  id: string;
  numaNode?: number;
}

/** The sets of each size that a vendor allows, as device ids. */
export type Shapes = ReadonlyMap<number, readonly (readonly string[])[]>;

export interface PlacementRequest {
  count: number;
  /** In index order. */
  free: readonly Placeable[];
  /** Absent where any devices can work together. */
  shapes?: Shapes;
  /** Devices that the requester already has a right to, which are used before any others. */
  preferred?: ReadonlySet<string>;
}

/** The ids to grant, or undefined if no valid set is free. */
export function place(request: PlacementRequest): readonly string[] | undefined {
  return request.shapes ? placeShape(request, request.shapes) : placeAnywhere(request);
}

export function validSetsAmong(devices: readonly Placeable[], shapes: Shapes, count: number): (readonly string[])[] {
  const ids = new Set(devices.map(({ id }) => id));
  return (shapes.get(count) ?? []).filter((set) => set.every((id) => ids.has(id)));
}

/** How many of these devices one lease can have, from the fewest. */
export function possibleCounts(devices: readonly Placeable[], shapes?: Shapes): number[] {
  const counts = range(devices.length).map((n) => n + 1);
  return shapes ? counts.filter((count) => validSetsAmong(devices, shapes, count).length > 0) : counts;
}

function placeShape({ count, free, preferred }: PlacementRequest, shapes: Shapes): readonly string[] | undefined {
  const numaNodes = new Map(free.map(({ id, numaNode }) => [id, numaNode]));
  const freeSets = (size: number) => validSetsAmong(free, shapes, size);
  const largestFirst = [...shapes.keys()].sort((a, b) => b - a).map(freeSets);
  const costs = (set: readonly string[]) => [
    set.filter((id) => !preferred?.has(id)).length,
    new Set(set.map((id) => numaNodes.get(id))).size,
    // The free blocks that this choice would break up, so that the largest stay whole.
    ...largestFirst.map((blocks) => blocks.filter((block) => block.some((id) => set.includes(id))).length),
  ];
  const ranked = freeSets(count).map((set) => ({ set, costs: costs(set) }));
  return ranked.sort((a, b) => compareInOrder(a.costs, b.costs))[0]?.set;
}

function compareInOrder(a: readonly number[], b: readonly number[]): number {
  return a.map((cost, index) => cost - (b[index] ?? 0)).find((difference) => difference !== 0) ?? 0;
}

/** Takes the fullest NUMA node that has room, or failing that as few nodes as possible. */
function placeAnywhere({ count, free, preferred }: PlacementRequest): string[] | undefined {
  if (free.length < count) return undefined;
  const own = free.filter(({ id }) => preferred?.has(id)).slice(0, count);
  const others = free.filter(({ id }) => !preferred?.has(id));
  const needed = count - own.length;
  const nodes = [...groupBy(others, ({ numaNode }) => numaNode).values()];
  const snug = nodes.toSorted((a, b) => a.length - b.length).find((node) => node.length >= needed);
  const taken = (snug ?? nodes.sort((a, b) => b.length - a.length).flat()).slice(0, needed);
  return free.filter((device) => own.includes(device) || taken.includes(device)).map(({ id }) => id);
}
