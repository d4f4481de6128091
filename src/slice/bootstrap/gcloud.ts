import * as v from "valibot";
import { ChipmuxError, orUndefined, usageError } from "../../common/errors.js";
import { validate } from "../../common/validate.js";
import { findExecutable } from "../../host/executables.js";
import { execute } from "./execute.js";
import type { HostGroup } from "./slices.js";

export interface GcloudOptions {
  zone?: string;
  project?: string;
  internalIp?: boolean;
  tunnelThroughIap?: boolean;
}

const nodeSchema = v.object({
  /** `projects/P/locations/ZONE/nodes/NAME`. */
  name: v.pipe(v.string(), v.regex(/^projects\/[^/]+\/locations\/[^/]+\/nodes\/[^/]+$/)),
  state: v.string(),
  acceleratorType: v.optional(v.string()),
  /** In worker order. */
  networkEndpoints: v.optional(v.array(v.unknown()), []),
});

/** The hosts of a Cloud TPU. */
export async function describeTpu(tpu: string, options: GcloudOptions): Promise<HostGroup> {
  if (tpu.startsWith("-")) throw usageError(`"${tpu}" is not a TPU's name`, "See `gcloud compute tpus tpu-vm list`.");
  if (!findExecutable("gcloud", process.env))
    throw new ChipmuxError("COMMAND_NOT_FOUND", "--tpu needs gcloud", "Install it, or name the hosts with --hosts.");
  const given = (["zone", "project"] as const).flatMap((flag) => (options[flag] ? `--${flag}=${options[flag]}` : []));
  const tpuVm = ["compute", "tpus", "tpu-vm"];
  const { code, stdout, stderr } = await execute([
    "gcloud",
    ...tpuVm,
    "describe",
    tpu,
    ...given,
    "--format=json",
    "--quiet",
  ]);
  const failure = (problem: string) =>
    new ChipmuxError(
      "CLUSTER_UNREACHABLE",
      `gcloud cannot describe ${tpu}: ${problem}`,
      "Check --zone, --project and `gcloud auth list`.",
    );
  if (code !== 0) throw failure(stderr.match(/^ERROR: (.*)/m)?.[1] ?? stderr.trim());
  const node = validate(
    nodeSchema,
    orUndefined(() => JSON.parse(stdout)),
    failure,
  );
  if (node.state !== "READY" || node.networkEndpoints.length === 0)
    throw new ChipmuxError(
      "SLICE_BROKEN",
      `${tpu} is ${node.state}, with no host to log in to`,
      "Start it, or wait until it is READY.",
    );

  // Spelled out, since gcloud's defaults may have changed by the time of `slice down`.
  const [, project, , zone, , name = ""] = node.name.split("/");
  const ssh = ["gcloud", ...(options.tunnelThroughIap ? ["alpha"] : []), ...tpuVm, "ssh", name];
  const route = [
    ...(options.internalIp ? ["--internal-ip"] : []),
    ...(options.tunnelThroughIap ? ["--tunnel-through-iap"] : []),
  ];
  const remotes = node.networkEndpoints.map((_, worker) => ({
    name: `${name} worker ${worker}`,
    via: "gcloud" as const,
    login: [...ssh, `--project=${project}`, `--zone=${zone}`, ...route, `--worker=${worker}`, "--quiet"],
  }));
  return { name, type: node.acceleratorType, remotes };
}
