import type { SliceRunOptions } from "./options.js";
import { Draft } from "./plan.js";
import type { Failure, Task } from "./protocol.js";
import { Results, type SliceResult } from "./results.js";
import { SliceRun } from "./run.js";
import { commandTask, functionTask, type ModulePath } from "./tasks.js";

/**
 * Does what `chipmux slice run` does, and resolves once every rank has gone and the slices are free. A rank that fails
 * is a result, not an error. The run is stopped if `signal` aborts or this process exits.
 */
export async function runOnSlice(command: readonly string[], options: SliceRunOptions = {}): Promise<SliceResult> {
  const task = commandTask(command);
  const { results, failure } = await perform(new Draft(options), task);
  return results.ofCommand(failure);
}

/** Calls a module's exported function on every rank, and resolves to what each has returned, in rank order. */
export async function callOnSlice<T = unknown>(
  module: ModulePath,
  name: string,
  args: readonly unknown[] = [],
  options: SliceRunOptions = {},
): Promise<T[]> {
  const draft = new Draft(options);
  const { results, failure } = await perform(draft, functionTask(draft.folder, module, name, args));
  return results.ofFunction(failure);
}

async function perform(draft: Draft, task: Task): Promise<{ results: Results; failure?: Failure }> {
  const run = await SliceRun.from(draft, task);
  const results = new Results(run.id, draft.options);
  let failure: Failure | undefined;
  for await (const record of run.start()) {
    results.add(record);
    if (record.type === "ended") failure = record.error;
  }
  return { results, failure };
}
