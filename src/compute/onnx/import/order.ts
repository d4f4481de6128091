import type { Body, Step } from "./definition.js";

/** A step, with every name that it or its bodies read. */
export type Unordered = Omit<Step, "expiring"> & { reads: string[] };

/**
 * Puts each step after those that it reads, which ONNX asks for but not every tool does. Otherwise their order stays.
 * @param given The names of the body's inputs and weights.
 */
export function inRunningOrder(all: Unordered[], given: string[], outputs: string[]): Pick<Body, "steps" | "captured"> {
  const makers = new Map(all.flatMap((step) => step.outputs.map((name) => [name, step] as const)));
  const [begun, ordered] = [new Set<Unordered>(), new Set<Unordered>()];
  const pending = all.toReversed();
  for (let step = pending.at(-1); step; step = pending.at(-1)) {
    const missing = step.reads.flatMap((name) => makers.get(name) ?? []).find((maker) => !ordered.has(maker));
    begun.add(step);
    if (missing && begun.has(missing)) throw new Error(`${missing.label} depends on its own result`);
    if (missing) pending.push(missing);
    else ordered.add(pending.pop() as Unordered);
  }

  // From the end, the first step to read a name is its last reader. A step that nothing reads is left out.
  const needed = new Set(outputs);
  const steps: Step[] = [];
  for (const { reads, ...step } of [...ordered].reverse()) {
    if (!step.outputs.some((name) => needed.has(name))) continue;
    steps.push({ ...step, expiring: [...reads, ...step.outputs].filter((name) => !needed.has(name)) });
    for (const name of reads) needed.add(name);
  }
  const own = new Set(given);
  return { steps: steps.reverse(), captured: [...needed].filter((name) => !makers.has(name) && !own.has(name)) };
}
