import { type Context, deviceMismatch } from "../device/context.js";
import type { Node } from "../graph/node.js";
import { Feeds } from "./feeds.js";
import type { DeviceStorage, TracedStorage } from "./storage.js";
import type { View } from "./view.js";

/** What a storage holds at this point of a trace. */
export interface Contents {
  node: Node;
}

/** A change that the function makes to what it was given, or has found outside. */
export interface Write {
  /** A number is the position of an argument among the tensors. */
  target: number | DeviceStorage;
  before: Node;
  after: Node;
}

/** What a traced function takes from the device, and what it changes there. Nested traces share the outermost one's. */
export class Captures {
  readonly feeds = new Feeds();
  /** Data that the function has put on the device. Whoever keeps the graph must dispose of it. */
  readonly constants: View[] = [];
  /** The context of the first tensor seen. */
  context?: Context;
  readonly #seen = new Map<DeviceStorage, Contents & { before: Node; reshapes: number }>();
  readonly #arguments = new Map<number, { before: Node; standIn: TracedStorage }>();

  addArgument(index: number, standIn: TracedStorage): void {
    this.#arguments.set(index, { before: standIn.node, standIn });
  }

  /** A tensor from outside the function becomes a further input. */
  contentsOf(storage: DeviceStorage): Contents {
    const known = this.#seen.get(storage);
    if (known) return known;
    const node = this.feeds.storage(storage);
    const seen = { node, before: node, reshapes: storage.reshapes };
    this.#seen.set(storage, seen);
    return seen;
  }

  get storages(): DeviceStorage[] {
    return [...this.#seen.keys()];
  }

  has(storage: DeviceStorage): boolean {
    return this.#seen.has(storage);
  }

  /** The writes so far, by the storage that the function sees: a stand-in's, or that of a tensor from outside. */
  writes(): Map<DeviceStorage | TracedStorage, Write> {
    const writes = new Map<DeviceStorage | TracedStorage, Write>();
    for (const [target, { before, standIn }] of this.#arguments)
      if (standIn.node !== before) writes.set(standIn, { target, before, after: standIn.node });
    for (const [target, { before, node }] of this.#seen)
      if (node !== before) writes.set(target, { target, before, after: node });
    return writes;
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
