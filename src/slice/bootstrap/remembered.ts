import { dirname, join } from "node:path";
import * as v from "valibot";
import { validate } from "../../common/validate.js";
import { type RememberedCluster, rememberedPath } from "../ray/remembered.js";
import { remoteSchema } from "./remote.js";

/** A host is known by its address in the cluster, because one host can be logged in to by several names. */
const hostSchema = v.object({ remote: remoteSchema, address: v.string() });
const schema = v.object({ by: v.literal("hosts"), head: hostSchema, workers: v.array(hostSchema) });

export type KnownHost = v.InferOutput<typeof hostSchema>;

/** What `slice down` needs to know of a cluster on real hosts. */
export type ClusterOnHosts = v.InferOutput<typeof schema>;

export function asOnHosts(cluster: RememberedCluster | undefined): ClusterOnHosts | undefined {
  return cluster?.started.by === "hosts" ? validate(schema, cluster.started) : undefined;
}

/** On this machine, for the token and the tunnel's sockets. */
export function privateFolder(): string {
  return join(dirname(rememberedPath(process.env)), "cluster");
}
