import { groupBy, range } from "../../common/collections.js";
import { extentOf } from "../array/strides.js";
import { markingInUse } from "../async/call-queue.js";
import { disposedError, retaining, Uses } from "../async/lifetime.js";
import type { Context } from "../device/context.js";
import type { Write } from "./captures.js";
import { asRunningCall, requireNotInUse } from "./in-use.js";
import { overwrite } from "./mutate.js";
import { Plan } from "./plan.js";
import { filledIn, type Recording } from "./recording.js";
import type { DeviceStorage } from "./storage.js";
import { View } from "./view.js";

/** Runs a recording on real tensors, stores its writes and rebuilds its result. It makes its plan at the first run. */
export class Replayer {
  readonly context: Context;
  readonly uses = new Uses(() => {
    this.#plan?.free();
    this.#recording.captures.dispose();
  });
  readonly #recording: Recording;
  #plan?: Plan;

  constructor(recording: Recording) {
    this.context = recording.captures.context as Context;
    this.#recording = recording;
  }

  get isStale(): boolean {
    return this.#recording.captures.isStale;
  }

  /** The positions of the arguments in a storage that the function changes, and also reaches by another tensor. */
  entangledAmong(args: readonly View[]): number[] {
    const { writes, captures } = this.#recording;
    if (writes.length === 0) return [];
    const changed = new Set(this.#storagesWrittenIn(args));
    const at = (index: number) => args[index] as View;
    const suspects = range(args.length).filter((index) => changed.has(storageOf(at(index))));
    return [...groupBy(suspects, (index) => storageOf(at(index)))].flatMap(([storage, group]) =>
      captures.has(storage)
        ? group
        : group.filter((index) => group.some((other) => other !== index && mayOverlap(at(index), at(other)))),
    );
  }

  run(args: readonly View[]): unknown {
    const plan = this.#planned();
    using views = new RunViews(args, this.#recording.writes);
    for (const target of views.targets) requireNotInUse(storageOf(target));
    return this.#finish(views, plan.run(this.#contextOf(args), views.operands));
  }

  async runLater(given: readonly View[]): Promise<unknown> {
    const plan = this.#planned();
    const context = this.#contextOf(given);
    const captured = this.#recording.captures.storages.filter(({ isLive }) => isLive);
    // The call takes its own views, so that the storages last even if the caller disposes of its tensors.
    const args = given.map((view) => view.with());
    const held = [...args, ...captured.map((storage) => new View(storage))];
    const [reads, writes] = [held.map(storageOf), this.#storagesWrittenIn(args)];
    const work = async () => {
      using views = new RunViews(args, this.#recording.writes);
      const outputs = await asRunningCall(() => plan.runLater(context.assertOpen(), views.operands));
      return asRunningCall(() => this.#finish(views, outputs));
    };
    const uses = [this.uses, ...new Set([context, ...reads.map((storage) => storage.context)].map(({ uses }) => uses))];
    return retaining(uses, async () => {
      try {
        return await markingInUse(reads, writes, () => context.device.queue.submit(work, { reads, writes }));
      } finally {
        for (const view of held) view.dispose();
      }
    });
  }

  /** Ends its maker's use, for a graph that is likely to be recorded again. See `Plan.retire`. */
  retire(): void {
    this.#plan?.retire(this.context.device);
    this.#plan = undefined;
    this.uses.release();
  }

  #planned(): Plan {
    const { captures, writes, results } = this.#recording;
    this.#plan ??= new Plan(
      this.context.device,
      captures.feeds,
      [...writes.map(({ after }) => after), ...results],
      writes.map(({ before }) => before),
    );
    return this.#plan;
  }

  #contextOf(args: readonly View[]): Context {
    return args[0]?.storage.context ?? this.context;
  }

  #storagesWrittenIn(args: readonly View[]): DeviceStorage[] {
    return this.#recording.writes.map(({ target }) =>
      typeof target === "number" ? storageOf(args[target] as View) : target,
    );
  }

  /** Stores the first outputs in the tensors that the function has changed, and rebuilds its result from the rest. */
  #finish({ targets }: RunViews, outputs: readonly View[]): unknown {
    try {
      this.#contextOf(outputs).assertOpen();
      for (const [index, target] of targets.entries()) overwrite(target, outputs[index] as View);
    } catch (error) {
      for (const output of outputs) output.dispose();
      throw error;
    }
    return filledIn(this.#recording.skeleton, ({ index, isWritten }) =>
      isWritten ? (targets[index] as View).with() : (outputs[targets.length + index] as View),
    );
  }
}

/** The views of one run. A run may write over a view's window, so it gets fresh views of the tensors that it changes. */
class RunViews implements Disposable {
  readonly operands: View[];
  readonly targets: View[];

  constructor(args: readonly View[], writes: readonly Write[]) {
    if (writes.some(({ target }) => typeof target !== "number" && !target.isLive))
      throw disposedError("Tensor inside the jit function");
    this.operands = [...args];
    this.targets = writes.map(({ target }) => {
      if (typeof target !== "number") return new View(target);
      this.operands[target] = (args[target] as View).with();
      return this.operands[target];
    });
  }

  [Symbol.dispose](): void {
    for (const target of this.targets) {
      // A run that has failed may have written too.
      storageOf(target).version++;
      target.dispose();
    }
  }
}

function storageOf(view: View): DeviceStorage {
  return view.storage as DeviceStorage;
}

function mayOverlap({ layout: a }: View, { layout: b }: View): boolean {
  return a.offset < extentOf(b) && b.offset < extentOf(a);
}
