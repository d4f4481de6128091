import { product } from "../../common/collections.js";
import { usageError } from "../../common/errors.js";
import type { Host } from "../../host/host.js";
import type { Attachment, AttachRequest } from "../vendor.js";
import { typeName } from "./accelerator-type.js";
import { type Chip, sharedNodesOf } from "./discover.js";
import type { Generation } from "./generations.js";
import { localSlice } from "./identity.js";
import { HOOK_FOLDER, hookVariables, undoEarlierHook } from "./launch-hook.js";
import { blockVariables, launcherSettings } from "./launchers.js";
import { PLATFORM_VARIABLE, placementVariables, platformVariables } from "./platform.js";
import type { Variables } from "./selection.js";
import { metricsPorts, SELECTING_VARIABLES, type SelectedChip, selectChips } from "./selection.js";
import { blockBounds, parseSides } from "./shapes.js";
import { withoutMalformed } from "./slice-settings.js";

/** Left over from another job, these would hide leased chips, or keep libtpu from loading. */
const LEFT_OVER = [...SELECTING_VARIABLES, "TPU_LOAD_LIBRARY", "JAX_PLATFORM_NAME"];

export function attachChips(host: Host, request: AttachRequest<Chip>): Attachment {
  const { restored, obsolete } = undoEarlierHook(host.env);
  const platform = withoutMalformed(host, platformVariables(host.env));
  const placement = request.joinSlice
    ? // Inside a rank of `slice run`, the run says which slices there are.
      { ...sliceVariables(platform, request), ...(host.env.CHIPMUX_WORLD_SIZE && hookVariables(host.env)) }
    : { ...standaloneVariables(host, request), [PLATFORM_VARIABLE]: JSON.stringify(platform) };
  const env: Variables = { ...restored, ...frameworkVariables(host), ...placement };
  // Whatever else places a job would make it wait for processes that will never come.
  const contradicting = [...LEFT_OVER, ...obsolete, ...Object.keys(placementVariables(host.env)), PLATFORM_VARIABLE];
  return {
    env,
    unset: contradicting.filter((name) => !(name in env)),
    sharedNodes: sharedNodesOf(request.devices.flatMap(({ nodes }) => nodes)),
    codeFolders: env.PYTHONPATH?.startsWith(HOOK_FOLDER) ? [HOOK_FOLDER] : [],
    hostNetwork: "libtpu reaches the host's control agent at localhost:8353",
    hostPorts: { VBAR_CONTROL_SERVICE_URL: 8353 },
    locksMemory: true,
  };
}

function frameworkVariables(host: Host): Variables {
  return {
    // JAX must start every platform named here, so it cannot fall back. Callbacks and checkpoints need the CPU one.
    JAX_PLATFORMS: host.env.JAX_PLATFORMS === "tpu" ? "tpu" : "tpu,cpu",
    PJRT_DEVICE: "TPU",
    // libtpu's own lock covers the whole host, and so would keep out a neighbour with other chips.
    ALLOW_MULTIPLE_LIBTPU_LOAD: "1",
    TPU_LOG_DIR: logFolder(host),
  };
}

/** The default, `/tmp/tpu_logs`, belongs to whoever ran first. */
function logFolder(host: Host): string {
  const inherited = host.env.TPU_LOG_DIR;
  if (inherited && (inherited === "disabled" || host.canWriteIn(inherited))) return inherited;
  return host.scratchFolder("tpu_logs") ?? "disabled";
}

/** Describes the leased chips as a slice of their own, on one host, so that the job waits for nobody. */
function standaloneVariables(host: Host, request: AttachRequest<Chip>): Variables {
  const selected = selectChips(request);
  const { generation } = (selected[0] as SelectedChip).chip;
  const bounds = chipBounds(host, generation, selected.length);
  const type = generation.types ? typeName(generation.types, request.all.length) : localSlice(host, request.all)?.type;
  const singleHost = {
    // torch_xla refuses to skip the metadata server unless it is told the type.
    ...(type || host.env.TPU_SKIP_MDS_QUERY ? { TPU_SKIP_MDS_QUERY: "1" } : {}),
    ...(type ? { TPU_ACCELERATOR_TYPE: type } : {}),
    TPU_WORKER_ID: "0",
    TPU_WORKER_HOSTNAMES: "localhost",
    TPU_HOST_BOUNDS: "1,1,1",
    TPU_CHIPS_PER_HOST_BOUNDS: bounds,
    TPU_RUNTIME_METRICS_PORTS: request.devices.flatMap(metricsPorts).join(","),
  };
  // With every chip there is nothing to select, and launchers fill in the per-process variables as they always do.
  if (selected.length === request.all.length) return { ...singleHost, ...hookVariables(host.env) };
  const launchers = launcherSettings(selected, (count) => chipBounds(host, generation, count));
  return { ...singleHost, ...blockVariables(selected, bounds), ...hookVariables(host.env, launchers) };
}

function chipBounds(host: Host, generation: Generation, count: number): string {
  const override = host.env.CHIPMUX_TPU_PAIR_BOUNDS;
  if (count !== 2 || !override) return blockBounds(generation, count);
  const sides = parseSides(override);
  if (sides?.length === 3 && product(sides) === 2) return sides.join(",");
  throw usageError(`CHIPMUX_TPU_PAIR_BOUNDS is "${override}", which is not two chips`, "Set it to 1,2,1 or 2,1,1.");
}

/** A job that joins its slice keeps the platform's description of it, less any bounds meant for part of a host. */
function sliceVariables(platform: Variables, { devices, all }: AttachRequest<Chip>): Variables {
  if (devices.length !== all.length) {
    throw usageError(
      `joining the slice takes all ${all.length} chips of this host, not ${devices.length}`,
      "Ask for --chips all, or leave out --join-slice to run on this host alone.",
    );
  }
  const pairs = [
    ["TPU_CHIPS_PER_PROCESS_BOUNDS", "TPU_PROCESS_BOUNDS"],
    ["TPU_CHIPS_PER_HOST_BOUNDS", "TPU_HOST_BOUNDS"],
  ] as const;
  const isPartial = (bounds?: string) => bounds !== undefined && product(parseSides(bounds) ?? [0]) !== all.length;
  const partial: string[] = pairs.filter(([chips]) => isPartial(platform[chips])).flat();
  return Object.fromEntries(Object.entries(platform).filter(([name]) => !partial.includes(name)));
}
