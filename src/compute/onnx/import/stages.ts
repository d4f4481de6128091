import { LRUCache } from "lru-cache";
import { bytesOf } from "../../array/dtype.js";
import type { HostArray } from "../../array/values.js";
import { Uses } from "../../async/lifetime.js";
import type { Executable, Tensors } from "../../driver.js";
import type { Network } from "./network.js";
import { type Request, StageCutter, type StageGraph } from "./stage-cutter.js";

/** For one model. An older executable is loaded again from the cache on disk. */
const MOST_EXECUTABLES = 128;
/** A stage that only reads an array has no executable, and takes next to no memory. */
const STAGES_FOR_EACH_EXECUTABLE = 16;

export interface Stage extends Omit<StageGraph, "graph"> {
  id: number;
  executable?: Executable;
  uses: Uses;
}

/** One run's way through the stages. */
export interface Route {
  /** Whether an executable had to be made on the way. */
  hasCompiled: boolean;
  /** @param answer To the question of the stage before. The stage comes with one of its uses. */
  next(answer?: HostArray): Stage;
}

/** The stages that a model has been compiled in, by the shapes and the values that lead to each. */
export class Stages {
  readonly #network: Network;
  readonly #tensors: Tensors;
  readonly #kept = new LRUCache<string, Stage>({
    maxSize: MOST_EXECUTABLES * STAGES_FOR_EACH_EXECUTABLE,
    sizeCalculation: ({ executable }) => (executable ? STAGES_FOR_EACH_EXECUTABLE : 1),
    dispose: ({ uses }) => uses.release(),
  });
  #count = 0;

  constructor(network: Network, tensors: Tensors) {
    this.#network = network;
    this.#tensors = tensors;
  }

  routeFor(request: Request): Route {
    let cutter: StageCutter | undefined;
    let latest: Stage | undefined;
    /** The cutter is needed only from the first stage that is new, and then has to catch up. */
    const untold: (HostArray | undefined)[] = [];
    const cutNext = () => {
      const own = cutter ?? new StageCutter(this.#network, request);
      cutter = own;
      return untold
        .splice(0)
        .map((answer) => own.next(answer))
        .at(-1) as StageGraph;
    };
    const route: Route = {
      hasCompiled: false,
      next: (answer) => {
        const key = answer
          ? `${latest?.id} ${Buffer.from(bytesOf(answer.data)).toString("latin1")}`
          : JSON.stringify(request);
        untold.push(answer);
        const known = this.#kept.get(key);
        latest = known ?? this.#compile(key, cutNext());
        route.hasCompiled ||= !known && latest.executable !== undefined;
        latest.uses.retain();
        return latest;
      },
    };
    return route;
  }

  free(): void {
    this.#kept.clear();
  }

  #compile(key: string, { graph, ...rest }: StageGraph): Stage {
    const executable = graph && this.#tensors.compile(graph);
    const stage = { ...rest, id: this.#count++, executable, uses: new Uses(() => executable?.free()) };
    this.#kept.set(key, stage);
    return stage;
  }
}
