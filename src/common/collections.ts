/** `Map.groupBy`, which Node 20 lacks. */
export function groupBy<T, K>(items: Iterable<T>, keyOf: (item: T) => K): Map<K, T[]> {
  const groups = new Map<K, T[]>();
  for (const item of items) {
    const key = keyOf(item);
    const group = groups.get(key);
    if (group) group.push(item);
    else groups.set(key, [item]);
  }
  return groups;
}

export function overlap<T>(a: readonly T[], b: readonly T[]): boolean {
  return a.some((item) => b.includes(item));
}

export function range(count: number): number[] {
  return Array.from({ length: count }, (_, index) => index);
}

export function sum(values: readonly number[]): number {
  return values.reduce((total, value) => total + value, 0);
}

export function product(values: readonly number[]): number {
  return values.reduce((total, value) => total * value, 1);
}

/** Drops the keys whose value is unknown, so that a result equals its own JSON. */
export function withoutUndefined<T extends object>(object: T): T {
  const known = {} as T;
  for (const key in object) if (object[key] !== undefined) known[key] = object[key];
  return known;
}

/** For lists and plain objects. Under Jest, `structuredClone` gives those of another realm, which compare as unequal. */
export function deepCopy<T>(value: T): T {
  if (Array.isArray(value)) return Array.from(value, deepCopy) as T;
  if (typeof value !== "object" || value === null) return value;
  return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, deepCopy(item)])) as T;
}
