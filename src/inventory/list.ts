import { Machine } from "../host/machine.js";
import { readQueue } from "./queue.js";
import { takeSnapshot } from "./snapshot.js";
import type { DeviceList, ListOptions, QueueList } from "./types.js";

/** Every accelerator on this host, with its state: the object that `chipmux ls --json` prints. Takes no device. */
export async function listDevices(options: ListOptions = {}): Promise<DeviceList> {
  return takeSnapshot(new Machine(options.env), options);
}

/** Who has leases and who is waiting: the object that `chipmux queue --json` prints. */
export async function listQueue(options: Pick<ListOptions, "env"> = {}): Promise<QueueList> {
  return readQueue(new Machine(options.env));
}
