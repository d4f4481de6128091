import { availableParallelism } from "node:os";
import { isMainThread } from "node:worker_threads";
import { ChipmuxError } from "../../../../common/errors.js";
import { share } from "../../../async/lifetime.js";
import type { Plugin } from "../api/plugin.js";
import { Client } from "../client.js";
import { gpusForMesh } from "../cuda.js";
import { PjrtDevice } from "../device.js";

/** XLA's CPU runtime takes the size of its pools from the first of these that is set. */
const POOL_SIZES = ["PJRT_NPROC", "NPROC"] as const;

const hostClients = new Map<Plugin, Client>();

/**
 * The same devices, as those of a client that can run one program on them all. The caller gets one of its uses.
 * @param members Of one plugin.
 */
export function joined(members: readonly PjrtDevice[]): PjrtDevice[] {
  if (!isMainThread) {
    const fix = "Its asynchronous calls leave that thread free.";
    throw new ChipmuxError("UNSUPPORTED", "a Mesh can be made only on the main thread", fix);
  }
  const { client, ordinal } = members[0] as PjrtDevice;
  if (members.length > 1 && ordinal !== undefined) return gpusForMesh(members);
  if (members.length > 1 && client.isHost) {
    const roomy = share(hostClients, client.plugin, (forget) => withLargerPools(client, forget));
    return members.map(({ index }) => new PjrtDevice(roomy, index));
  }
  client.uses.retain();
  return [...members];
}

/**
 * On the CPU, a device that waits for the others blocks a thread of a pool that they all share, and once that has run
 * out XLA ends the process. The Accelerators' own client keeps its smaller pools, which suit the cores better.
 */
function withLargerPools({ plugin, devices }: Client, onClosed: () => void): Client {
  const usual = POOL_SIZES.map((name) => Number.parseInt(process.env[name] ?? "", 10)).find(Number.isInteger);
  const [name] = POOL_SIZES;
  const before = process.env[name];
  process.env[name] = String(Math.max(usual ?? availableParallelism(), 2 * devices.length + 1));
  try {
    return new Client(plugin, {}, onClosed);
  } finally {
    if (before === undefined) delete process.env[name];
    else process.env[name] = before;
  }
}
