import { sum } from "../../common/collections.js";
import { messageOf } from "../../common/errors.js";
import type { Host } from "../../host/host.js";
import type { DeviceUse, Readings } from "../vendor.js";
import type { Chip } from "./discover.js";
import { findMetricsServers, type MetricsServer } from "./metrics-servers.js";

/** A TPU's driver reports nothing: only the job that has a chip knows its memory and duty cycle. */
export async function sampleChips(host: Host, uses: DeviceUse<Chip>[]): Promise<Readings[]> {
  const answers = await Promise.all(findMetricsServers(host, uses).map((server) => ask(host, server)));
  const memory = new Map(answers.flatMap((answer) => answer?.memory ?? []));
  const duty = new Map(answers.flatMap((answer) => answer?.duty ?? []));
  return uses.map(({ device }) => {
    const [bytes, percents] = [memory.get(device), duty.get(device)];
    return {
      memoryUsedBytes: bytes && sum(bytes),
      utilization: percents && Math.min(1, sum(percents) / percents.length / 100),
    };
  });
}

async function ask(host: Host, { listener, scopes }: MetricsServer) {
  const { devicesPerChip, functions } = (scopes.flat()[0] as Chip).generation;
  const { readRuntimeMetrics } = await import("./runtime-metrics.js");
  try {
    const { memoryBytes, dutyCyclePercent } = await readRuntimeMetrics(host, listener);
    // The two cores of a v2 or v3 chip have memory of their own, but one duty cycle.
    return {
      memory: shareOut(memoryBytes, devicesPerChip, scopes),
      duty: shareOut(dutyCyclePercent, functions, scopes),
    };
  } catch (error) {
    host.warn(`tpu: usage is unknown for the job with libtpu's metrics on port ${listener.port}: ${messageOf(error)}`);
    return undefined;
  }
}

/** Deals the rows to the chips in order. Rows that fit no scope are dropped, since a guess could name the wrong chip. */
function shareOut(rows: number[], perChip: number, scopes: Chip[][]): [Chip, number[]][] {
  const chips = scopes.find(({ length }) => length * perChip === rows.length) ?? [];
  return chips
    .map((chip, index): [Chip, number[]] => [chip, rows.slice(index * perChip, (index + 1) * perChip)])
    .filter(([, values]) => values.every((value) => Number.isFinite(value) && value >= 0));
}
