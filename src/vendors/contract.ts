import * as v from "valibot";
import { VENDOR_API_VERSION } from "./vendor.js";

// The types of vendor.ts again, for checking at run time what a plugin written in plain JavaScript returns.

const count = v.pipe(v.number(), v.integer(), v.minValue(0));
const amount = v.pipe(v.number(), v.finite(), v.minValue(0));
const absolutePath = v.pipe(v.string(), v.startsWith("/"));
const variableName = v.pipe(v.string(), v.regex(/^[A-Za-z_]\w*$/));

export const vendorSchema = v.object({
  apiVersion: v.literal(VENDOR_API_VERSION),
  kind: v.pipe(v.string(), v.regex(/^[a-z][a-z0-9]*$/)),
  discover: v.function(),
  attach: v.function(),
  sample: v.optional(v.function()),
  sampleAll: v.optional(v.function()),
  holders: v.optional(v.function()),
  admitsOneOpener: v.optional(v.function()),
  validSets: v.optional(v.function()),
  grid: v.optional(v.function()),
  checks: v.optional(v.function()),
  slice: v.optional(v.function()),
  timeoutMs: v.optional(v.pipe(count, v.minValue(1))),
  monitorsKeepNodesOpen: v.optional(v.boolean()),
  runtimeLock: v.optional(v.object({ name: v.string(), path: absolutePath })),
});

export const devicesSchema = v.array(
  v.object({
    model: v.string(),
    nodes: v.array(absolutePath),
    commonNode: v.optional(absolutePath),
    pci: v.optional(v.string()),
    lockFile: v.optional(absolutePath),
    numaNode: v.optional(count),
    memoryTotalBytes: v.optional(amount),
    unusable: v.optional(v.string()),
    hiddenBy: v.optional(v.string()),
    blindSpot: v.optional(v.string()),
    details: v.optional(v.record(v.string(), v.union([v.string(), v.number(), v.boolean()]))),
  }),
);

export const readingsSchema = v.object({
  memoryUsedBytes: v.optional(amount),
  utilization: v.optional(v.pipe(amount, v.maxValue(1))),
  temperatureCelsius: v.optional(v.pipe(v.number(), v.finite())),
  powerWatts: v.optional(amount),
});

export const holdersSchema = v.array(
  v.object({
    pid: count,
    memoryUsedBytes: v.optional(amount),
    idle: v.optional(v.boolean()),
    jobPid: v.optional(count),
  }),
);

export const attachmentSchema = v.object({
  env: v.record(variableName, v.string()),
  envAmongOthers: v.optional(v.record(variableName, v.string())),
  unset: v.optional(v.array(v.string())),
  sharedNodes: v.optional(v.array(absolutePath)),
  nodeAliases: v.optional(v.record(absolutePath, absolutePath)),
  mounts: v.optional(v.array(absolutePath)),
  codeFolders: v.optional(v.array(absolutePath)),
  hostNetwork: v.optional(v.string()),
  hostPorts: v.optional(v.record(variableName, count)),
  locksMemory: v.optional(v.boolean()),
  cpus: v.optional(v.array(count)),
});

export const sliceSchema = v.optional(
  v.object({
    type: v.string(),
    topology: v.optional(v.string()),
    hosts: v.optional(count),
    workerId: v.optional(count),
  }),
);
