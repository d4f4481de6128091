import { groupBy } from "../common/collections.js";
import { orUndefined } from "../common/errors.js";
import { Machine } from "../host/machine.js";
import { discover } from "./discovery.js";
import { readQueue } from "./queue.js";
import { takeSnapshot } from "./snapshot.js";
import type { DeviceList, ListOptions, QueueList } from "./types.js";

/** The devices and the queue at one moment. */
export type Observation = DeviceList & Pick<QueueList, "leases" | "waiting">;

/** Looks at the host again and again, and keeps nothing but the latest look. */
export class Monitor {
  readonly #options: Pick<ListOptions, "kind" | "env">;
  #latest?: DeviceList;

  constructor(options: Pick<ListOptions, "kind" | "env">) {
    this.#options = options;
  }

  async observe(): Promise<Observation> {
    const machine = new Machine(this.#options.env);
    this.#latest = await takeSnapshot(machine, this.#options, this.#latest);
    const { leases, waiting } = readQueue(machine);
    const only = this.#options.kind?.trim().toLowerCase();
    const isWanted = ({ kind }: { kind: string }) => only === undefined || kind === only;
    return { ...this.#latest, leases: leases.filter(isWanted), waiting: waiting.filter(isWanted) };
  }

  /** For each kind whose devices are wired to each other, the rows of their ids. */
  async grids(): Promise<string[][][]> {
    const { kind, env } = this.#options;
    const all = await discover(new Machine(env), kind === undefined ? undefined : [kind]);
    const grids = [...groupBy(all, ({ vendor }) => vendor)].map(([vendor, found]) => {
      const idsOf = (row: unknown[]) => row.flatMap((cell) => found.find(({ device }) => device === cell)?.id ?? []);
      return orUndefined(() => vendor.grid?.(found.map(({ device }) => device)).map(idsOf)) ?? [];
    });
    return grids.filter((rows) => rows.length > 0);
  }
}
