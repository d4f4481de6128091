import { requireFit } from "../array/elements.js";
import { type ScalarValue, toElement } from "../array/scalar.js";
import { type Spec, specOf } from "../array/shape.js";
import { disposedError } from "../async/lifetime.js";
import type { Context } from "../device/context.js";
import type { Device } from "../device/device.js";
import { perDevice } from "../device/per-device.js";
import type { DeviceBuffer, Executable, Tensors } from "../driver.js";
import { hasElements } from "../graph/build.js";
import { type Graph, graphOf, type Node } from "../graph/node.js";
import { simplified } from "../graph/simplify.js";
import { type Feed, type Feeds, START } from "./feeds.js";
import { requireNoWriter } from "./in-use.js";
import { DeviceStorage } from "./storage.js";
import { View } from "./view.js";

/** Reused, because handing a new small typed array to C makes V8 move it out of its heap first. */
const startScratch = new BigInt64Array(1);

const MOST_RETIRED = 8;
const retiredOn = perDevice<Executable[]>(
  () => [],
  (retired) => {
    for (const executable of retired) executable.free();
  },
);

type StartFeed = Extract<Feed, { from: "start" }>;

/** An executable, with the feed of each of its inputs. It runs on any operands with the keys that it was made for. */
export class Plan {
  readonly #tensors: Tensors;
  readonly #feeds: Feed[];
  readonly #results: Spec[];
  /** Absent if every result is empty. */
  readonly #executable?: Executable;
  /** The same view is often passed again, and its start then need not be uploaded again. */
  readonly #latestStarts = new Map<Feed, { start: number; buffer: DeviceBuffer }>();

  /** @param replaced The nodes that the first results are going to replace, in the same order. */
  constructor(device: Device, feeds: Feeds, results: Node[], replaced: readonly Node[] = []) {
    const graph = withState(graphOf(simplified(results.filter(hasElements))), replaced.filter(hasElements));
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
      return this.#viewsOf(context, (this.#executable?.runSync(inputs) ?? []) as DeviceBuffer[]);
    } finally {
      for (let index = 0; index < inputs.length; index++) {
        if (this.#feeds[index]?.from === "scalar") this.#tensors.free(inputs[index] as DeviceBuffer);
      }
    }
  }

  /** Off the event loop. The caller keeps this plan and every tensor as they are until it has settled. */
  async runLater(context: Context, operands: readonly View[]): Promise<View[]> {
    context.makeRoom();
    // This run uploads its own starts, since another run may replace those in `#latestStarts` meanwhile.
    const starts: DeviceBuffer[] = [];
    const ownStart = (feed: StartFeed) => {
      const start = this.#uploadStart(startIn(feed, operands));
      starts.push(start);
      return start;
    };
    try {
      const inputs = this.#feeds.map((feed) =>
        feed.from === "start" ? ownStart(feed) : this.#bufferOf(feed, operands),
      );
      const outputs = await this.#executable?.run(inputs, {});
      return this.#viewsOf(context, (outputs ?? []) as DeviceBuffer[]);
    } finally {
      for (const start of starts) this.#tensors.free(start);
    }
  }

  free(): void {
    this.#executable?.free();
    this.#freeStarts();
  }

  /** Like `free`, but the latest few executables are kept, so that the driver need not compile the same graph again. */
  retire(device: Device): void {
    const retired = retiredOn(device);
    if (this.#executable && retired.push(this.#executable) > MOST_RETIRED) retired.shift()?.free();
    this.#freeStarts();
  }

  #freeStarts(): void {
    for (const { buffer } of this.#latestStarts.values()) this.#tensors.free(buffer);
  }

  #viewsOf(context: Context, buffers: readonly DeviceBuffer[]): View[] {
    let next = 0;
    return this.#results.map(
      (spec) => new View(new DeviceStorage(context, spec, spec.size > 0 ? buffers[next++] : undefined)),
    );
  }

  #bufferOf(feed: Feed, operands: readonly unknown[]): DeviceBuffer {
    if (feed.from === "operand") return (operands[feed.index] as View).buffer();
    if (feed.from === "storage") {
      if (!feed.storage.isLive) throw disposedError("Tensor inside the jit function");
      requireNoWriter(feed.storage);
      return feed.storage.buffer as DeviceBuffer;
    }
    if (feed.from === "start") return this.#startBuffer(feed, startIn(feed, operands));
    const value = operands[feed.index] as ScalarValue;
    if (feed.exact) requireFit(value, feed.spec.dtype);
    feed.scratch[0] = toElement(value, feed.spec.dtype);
    return this.#tensors.upload(feed.spec, feed.scratch);
  }

  #startBuffer(feed: Feed, start: number): DeviceBuffer {
    const latest = this.#latestStarts.get(feed);
    if (latest?.start === start) return latest.buffer;
    const buffer = this.#uploadStart(start);
    if (latest) this.#tensors.free(latest.buffer);
    this.#latestStarts.set(feed, { start, buffer });
    return buffer;
  }

  #uploadStart(start: number): DeviceBuffer {
    startScratch[0] = BigInt(start);
    return this.#tensors.upload(START, startScratch);
  }
}

function startIn({ index, depth }: StartFeed, operands: readonly unknown[]): number {
  return (operands[index] as View).starts?.[depth] as number;
}

/** An input that is replaced but never read is still fed, so that it can keep its elements if the run fails. */
function withState(graph: Graph, replaced: readonly Node[]): Graph {
  const state = new Map(replaced.flatMap((node, position) => (node.op === "input" ? [[node, position]] : [])));
  return state.size === 0 ? graph : { ...graph, inputs: [...new Set([...graph.inputs, ...state.keys()])], state };
}
