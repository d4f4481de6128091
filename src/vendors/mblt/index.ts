import { groupBy, range } from "../../common/collections.js";
import type { Host } from "../../host/host.js";
import { inOwnNamespace } from "../holder-pids.js";
import type { Attachment, AttachRequest, Vendor, VendorHolder } from "../vendor.js";
import { type AriesStatus, queryAries } from "./aries-driver.js";
import { discoverNpus, type Npu, RENUMBERED_VARIABLE, renameNode, targetName } from "./discover.js";
import { SELECTION } from "./selection.js";

/** Beyond this many of a family, their combinations are too many to list. */
const MOST_COMBINED = 8;

/** REGULUS has no published ioctls, and a simulated node answers only what was captured. */
async function statusOf(host: Host, { family, nodes: [node], unusable }: Npu): Promise<AriesStatus | undefined> {
  if (family !== "aries" || node === undefined || unusable) return undefined;
  const status = await queryAries(host, node);
  if (!status && !host.simulated) host.warn(`${node} does not answer the ARIES driver's requests`);
  return status;
}

async function npuHolders(host: Host, npu: Npu, openers: number[]): Promise<VendorHolder[]> {
  const reported = inOwnNamespace(host, (await statusOf(host, npu))?.processes ?? [], openers);
  const unreported = openers.filter((pid) => !reported.some((holder) => holder.pid === pid));
  // This process has the node open only in order to ask.
  return [...reported, ...unreported.map((pid): VendorHolder => ({ pid }))].filter(
    ({ pid, idle }) => pid !== host.ownPid || !idle,
  );
}

/** qb Runtime numbers each family separately, so one list cannot select a mixture. */
function setsWithinFamilies(npus: Npu[], count: number): Npu[][] {
  return [...groupBy(npus, ({ family }) => family).values()].flatMap((family) =>
    family.length > MOST_COMBINED ? neighbours(family, count) : combinations(family, count),
  );
}

function neighbours(npus: Npu[], count: number): Npu[][] {
  return range(npus.length - count + 1).map((start) => npus.slice(start, start + count));
}

function combinations(npus: Npu[], count: number): Npu[][] {
  if (count === 0) return [[]];
  return npus.flatMap((first, index) => combinations(npus.slice(index + 1), count - 1).map((rest) => [first, ...rest]));
}

function selectNpus({ devices, isolated }: AttachRequest<Npu>): Attachment {
  const numbers = devices.map(({ number }) => number ?? 0);
  const env = (visible: number[]) => ({
    QBRUNTIME_VISIBLE_DEVICES: visible.join(","),
    MACCEL_VISIBLE_DEVICES: visible.join(","),
    // The numbers apply to every family, so on a host with several the program must open its device by this name.
    CHIPMUX_MBLT_TARGET: targetName(devices[0] as Npu),
  });
  if (!isolated) return { env: env(numbers) };
  // The runtime counts up from node 0 and stops at the first gap, so with the others hidden ours must come first.
  const renumbered = range(devices.length);
  const aliases = devices.map(({ nodes: [node = ""] }, position) => [renameNode(node, position), node]);
  const hostNumbers = devices.map(({ hostNumber }) => hostNumber).join(",");
  return { env: { ...env(renumbered), [RENUMBERED_VARIABLE]: hostNumbers }, nodeAliases: Object.fromEntries(aliases) };
}

export const mblt: Vendor<Npu> = {
  apiVersion: 1,
  kind: "mblt",
  discover: discoverNpus,
  sample: async (host, npu) => (await statusOf(host, npu))?.readings ?? {},
  holders: npuHolders,
  validSets: setsWithinFamilies,
  attach: (host, request) => SELECTION.saveIn(selectNpus(request), host.env, request.isolated),
};
