import { type Context, deviceMismatch } from "../device/context.js";
import type { Node } from "../graph/node.js";
import { Feeds } from "./feeds.js";
import type { DeviceStorage } from "./storage.js";
import type { View } from "./view.js";

/** What a traced program takes from the device. A trace shares it with those inside it. */
export class Captures {
  readonly feeds = new Feeds();
  /** Data that the function has put on the device. Whoever keeps the graph must dispose of it. */
  readonly constants: View[] = [];
  /** That of the first tensor seen. */
  context?: Context;
  readonly #seen = new Map<DeviceStorage, { input: Node; reshapes: number }>();

  /** A tensor from outside the function becomes a further input. */
  inputFor(storage: DeviceStorage): Node {
    const seen = this.#seen.get(storage) ?? { input: this.feeds.storage(storage), reshapes: storage.reshapes };
    this.#seen.set(storage, seen);
    return seen.input;
  }

  /** Whether a tensor from outside the function has since been given another shape or storage. */
  get isStale(): boolean {
    for (const [storage, { reshapes }] of this.#seen) if (storage.reshapes !== reshapes) return true;
    return false;
  }

  enter(context: Context): void {
    this.context ??= context;
    if (context.device === this.context.device) return;
    const fix = "Move it with `to` beforehand.";
    throw deviceMismatch("every tensor of a jit function", this.context.device, context.device, fix);
  }

  dispose(): void {
    for (const view of this.constants) view.dispose();
  }
}
