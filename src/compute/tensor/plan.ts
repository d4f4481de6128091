import { product } from "../../common/collections.js";
import { requireFit } from "../array/elements.js";
import { type ScalarValue, toElement } from "../array/scalar.js";
import { type Spec, specOf } from "../array/shape.js";
import { disposedError } from "../async/lifetime.js";
import type { Context } from "../device/context.js";
import type { Device } from "../device/device.js";
import type { DeviceBuffer, Executable, Tensors } from "../driver.js";
import { graphOf, type Node } from "../graph/node.js";
import { type Feed, type Feeds, START } from "./feeds.js";
import { DeviceStorage } from "./storage.js";
import { View } from "./view.js";

/** Reused, because handing a new small typed array to C makes V8 move it out of its heap first. */
const startScratch = new BigInt64Array(1);

/** A compiled graph, ready to run on operands like those that it was made for. */
export class Plan {
  readonly #tensors: Tensors;
  readonly #feeds: Feed[];
  readonly #results: Spec[];
  /** Absent if every result is empty. */
  readonly #executable?: Executable;
  /** A view is often used again, and then needs no upload. */
  readonly #latestStarts = new Map<Feed, { start: number; buffer: DeviceBuffer }>();

  constructor(device: Device, feeds: Feeds, results: Node[]) {
    const graph = graphOf(results.filter(({ shape }) => product(shape) > 0));
    this.#tensors = device.tensors;
    this.#feeds = graph.inputs.map((input) => feeds.byInput.get(input) as Feed);
    this.#results = results.map(({ dtype, shape }) => specOf(dtype, shape));
    this.#executable = graph.outputs.length > 0 ? this.#tensors.compile(graph) : undefined;
  }

  run(context: Context, operands: readonly unknown[]): View[] {
    context.makeRoom();
    const inputs: DeviceBuffer[] = [];
    try {
      for (const feed of this.#feeds) inputs.push(this.#bufferOf(feed, operands));
      const buffers = (this.#executable?.runSync(inputs) ?? []) as DeviceBuffer[];
      let next = 0;
      return this.#results.map(
        (spec) => new View(new DeviceStorage(context, spec, spec.size > 0 ? buffers[next++] : undefined)),
      );
    } finally {
      for (let index = 0; index < inputs.length; index++) {
        if (this.#feeds[index]?.from === "scalar") this.#tensors.free(inputs[index] as DeviceBuffer);
      }
    }
  }

  free(): void {
    this.#executable?.free();
    for (const { buffer } of this.#latestStarts.values()) this.#tensors.free(buffer);
  }

  #bufferOf(feed: Feed, operands: readonly unknown[]): DeviceBuffer {
    if (feed.from === "operand") return (operands[feed.index] as View).buffer();
    if (feed.from === "storage") {
      if (feed.storage.freed || feed.storage.context.closed) throw disposedError("Tensor inside the jit function");
      return feed.storage.buffer as DeviceBuffer;
    }
    if (feed.from === "start")
      return this.#startBuffer(feed, (operands[feed.index] as View).starts?.[feed.depth] as number);
    const value = operands[feed.index] as ScalarValue;
    if (feed.exact) requireFit(value, feed.spec.dtype);
    feed.scratch[0] = toElement(value, feed.spec.dtype);
    return this.#tensors.upload(feed.spec, feed.scratch);
  }

  #startBuffer(feed: Feed, start: number): DeviceBuffer {
    const latest = this.#latestStarts.get(feed);
    if (latest?.start === start) return latest.buffer;
    startScratch[0] = BigInt(start);
    const buffer = this.#tensors.upload(START, startScratch);
    if (latest) this.#tensors.free(latest.buffer);
    this.#latestStarts.set(feed, { start, buffer });
    return buffer;
  }
}
