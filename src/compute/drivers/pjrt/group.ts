import { newHostArray } from "../../array/memory.js";
import { specOf } from "../../array/shape.js";
import type { Steps } from "../../async/steps.js";
import type { Plugin } from "./api/plugin.js";
import type { Field, Pointer } from "./api/struct.js";
import type { Client } from "./client.js";
import { HOST_USE, type PjrtDevice, type Upload } from "./device.js";
import { elementsAt } from "./layout.js";
import { cutTile, pasteTile, type Sharding, shardShapeOf, tilesOf } from "./mesh/sharding.js";
import { Turns } from "./mesh/turns.js";
import { Stream } from "./stream.js";
import { Transfer } from "./transfer.js";

/** A waiting run keeps its inputs in the devices' memory. A plugin lets about as many wait on a single device. */
const MOST_RUNS_AWAITING_A_TURN = 32;

/** The devices that run a program together: one, or those of a mesh. An array has a buffer on each, in their order. */
export class DeviceGroup {
  readonly devices: readonly PjrtDevice[];
  readonly first: PjrtDevice;
  readonly client: Client;
  readonly plugin: Plugin;
  readonly stream: Stream;
  /** Only several devices take turns. */
  readonly turns?: Turns;

  /** @param devices Of one client. */
  constructor(devices: readonly PjrtDevice[]) {
    this.devices = devices;
    this.first = devices[0] as PjrtDevice;
    this.client = this.first.client;
    this.plugin = this.first.plugin;
    this.stream = this.isPartitioned ? new Stream(MOST_RUNS_AWAITING_A_TURN) : this.client.stream;
    this.turns = this.isPartitioned ? new Turns(devices.map(({ handle }) => handle)) : undefined;
  }

  get isPartitioned(): boolean {
    return this.devices.length > 1;
  }

  /** @param receive Takes each device's upload as it starts, since a later one may fail. */
  upload(
    transfer: Transfer,
    source: Field,
    hostUse: number,
    sharding: Sharding | undefined,
    receive: (upload: Upload, position: number) => void,
  ): void {
    const { devices } = this;
    if (!sharding) {
      for (let at = 0; at < devices.length; at++)
        receive((devices[at] as PjrtDevice).upload(transfer, source, hostUse), at);
      return;
    }
    const { whole, part, shard } = inShards(transfer, source, sharding);
    for (const tile of tilesOf(whole.shape, sharding)) {
      cutTile(whole, tile, shard);
      for (const at of tile.devices)
        receive((devices[at] as PjrtDevice).upload(part, shard.data, HOST_USE.duringCall), at);
    }
  }

  /** Gives what waits for a copy of the whole array to the host. `target` must stay valid until then. */
  download(
    buffers: readonly Pointer[],
    transfer: Transfer,
    target: Field,
    sharding: Sharding | undefined,
  ): Steps<void> {
    return sharding
      ? this.#gather(buffers, transfer, target, sharding)
      : this.first.download(buffers[0] as Pointer, transfer, target);
  }

  *#gather(buffers: readonly Pointer[], transfer: Transfer, target: Field, sharding: Sharding): Steps<void> {
    const { whole, part, shard } = inShards(transfer, target, sharding);
    for (const tile of tilesOf(whole.shape, sharding)) {
      const at = tile.devices[0] as number;
      yield* (this.devices[at] as PjrtDevice).download(buffers[at] as Pointer, part, shard.data);
      pasteTile(whole, tile, shard);
    }
  }
}

/** The whole array in host memory, the transfer of one shard, and host memory for one shard. */
function inShards({ spec, layout }: Transfer, memory: Field, sharding: Sharding) {
  const shardSpec = specOf(spec.dtype, shardShapeOf(spec.shape, sharding));
  return {
    whole: { data: elementsAt(spec, memory), shape: spec.shape },
    part: layout ? new Transfer(shardSpec, layout) : Transfer.of(shardSpec),
    shard: newHostArray(shardSpec),
  };
}
