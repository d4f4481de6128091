import { once } from "node:events";
import { type AddressInfo, createServer } from "node:net";
import type { Ports } from "../protocol.js";

/** Chosen anew for each attempt, so that a straggler from the last one cannot join. */
export async function freePorts(): Promise<Ports> {
  const servers = [createServer(), createServer()];
  await Promise.all(servers.map((server) => once(server.listen(0), "listening")));
  const [jax = 0, torch = 0] = servers.map((server) => (server.address() as AddressInfo).port);
  for (const server of servers) server.close();
  return { jax, torch };
}
