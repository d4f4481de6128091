import * as v from "valibot";
import type { RayClient } from "./client.js";

// The parts of Ray's State and Jobs APIs that are read.

const labels = v.nullish(v.record(v.string(), v.string()), {});

const nodeSchema = v.object({
  node_id: v.string(),
  node_ip: v.string(),
  resources_total: v.record(v.string(), v.number()),
  labels,
});

const groupSchema = v.object({
  name: v.string(),
  creator_job_id: v.string(),
  bundles: v.array(v.object({ node_id: v.nullish(v.string()) })),
});

const jobSchema = v.object({
  submission_id: v.nullish(v.string()),
  status: v.string(),
  message: v.nullish(v.string()),
  start_time: v.nullish(v.number(), 0),
  metadata: labels,
  driver_node_id: v.nullish(v.string()),
});

export type RayNode = v.InferOutput<typeof nodeSchema>;
export type RayGroup = v.InferOutput<typeof groupSchema>;
export type RayJob = v.InferOutput<typeof jobSchema>;

async function listInState<S extends v.GenericSchema>(client: RayClient, what: string, state: string, schema: S) {
  const query = `detail=1&limit=10000&filter_keys=state&filter_predicates=%3D&filter_values=${state}`;
  const envelope = v.object({ data: v.object({ result: v.object({ result: v.array(schema) }) }) });
  return (await client.json(`api/v0/${what}?${query}`, envelope)).data.result.result;
}

export function liveNodes(client: RayClient): Promise<RayNode[]> {
  return listInState(client, "nodes", "ALIVE", nodeSchema);
}

export function placedGroups(client: RayClient): Promise<RayGroup[]> {
  return listInState(client, "placement_groups", "CREATED", groupSchema);
}

export function allJobs(client: RayClient): Promise<RayJob[]> {
  return client.json("api/jobs/", v.array(jobSchema));
}

export function readJob(client: RayClient, submissionId: string): Promise<RayJob> {
  return client.json(`api/jobs/${submissionId}`, jobSchema);
}

export function hasEnded({ status }: RayJob): boolean {
  return status !== "PENDING" && status !== "RUNNING";
}
