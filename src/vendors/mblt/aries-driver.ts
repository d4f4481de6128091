import { range, sum } from "../../common/collections.js";
import type { Host, Ioctl } from "../../host/host.js";
import type { Readings, VendorHolder } from "../vendor.js";
import { busyShares, ENTRIES_PER_SLOT, ENTRY_BYTES, SLOTS } from "./busy-time.js";

/** Those without a size in their number answer through the call's return value. */
const REQUESTS = {
  driverInfo: 0x80804101,
  temperature: 0x4107,
  totalPower: 0x410e,
  monitorInfo: 0xc0304117,
  captureSnapshot: 0x4125,
  releaseSnapshot: 0x4126,
  readSnapshot: 0x80184127,
} as const;

/** Bounds the listing, should a driver never set its end flag. */
const MOST_PROCESSES = 4096;

export interface AriesStatus {
  readings: Readings;
  /** Everyone with the node open, this process included. Absent if the driver would not say. */
  processes?: VendorHolder[];
}

/** Undefined if the node does not answer as the ARIES driver does. Opening it disturbs no job. */
export function queryAries(host: Host, node: string): Promise<AriesStatus | undefined> {
  return host.withNode(node, async (ioctl, clock) => {
    if ((await ioctl(REQUESTS.driverInfo, Buffer.alloc(128))) < 0) return undefined;
    const celsius = await ioctl(REQUESTS.temperature);
    const milliwatts = await ioctl(REQUESTS.totalPower);
    const shares = await readBusyShares(host, ioctl, clock);
    const processes = (await listProcesses(ioctl))?.map(({ pid, memoryUsedBytes }) => ({
      pid,
      memoryUsedBytes,
      idle: memoryUsedBytes === 0 && !shares?.has(pid),
    }));
    const readings = {
      temperatureCelsius: celsius >= 0 ? celsius : undefined,
      powerWatts: milliwatts >= 0 ? milliwatts / 1000 : undefined,
      memoryUsedBytes: processes && sum(processes.map(({ memoryUsedBytes }) => memoryUsedBytes)),
      utilization: shares && Math.min(1, sum([...shares.values()])),
    };
    return { readings, processes };
  });
}

/** Undefined if the node does not answer. */
export function readDriverVersion(
  host: Host,
  node: string,
): Promise<{ version: string; revision: number } | undefined> {
  return host.withNode(node, async (ioctl) => {
    const info = Buffer.alloc(128);
    if ((await ioctl(REQUESTS.driverInfo, info)) < 0) return undefined;
    const version = [32, 34, 36].map((offset) => info.readUInt16LE(offset)).join(".");
    return { version, revision: info.readUInt16LE(38) };
  });
}

async function readBusyShares(host: Host, ioctl: Ioctl, clock: () => number): Promise<Map<number, number> | undefined> {
  const rings = Buffer.alloc(SLOTS * ENTRIES_PER_SLOT * ENTRY_BYTES);
  const request = Buffer.alloc(8 + SLOTS * 4);
  request.writeBigUInt64LE(host.addressOf(rings), 0);
  if ((await ioctl(REQUESTS.monitorInfo, request)) < 0) return undefined;
  const heads = range(SLOTS).map((slot) => request.readInt32LE(8 + slot * 4));
  return busyShares(rings, heads, clock());
}

async function listProcesses(ioctl: Ioctl): Promise<{ pid: number; memoryUsedBytes: number }[] | undefined> {
  if ((await ioctl(REQUESTS.captureSnapshot)) < 0) return undefined;
  try {
    const processes = [];
    const entry = Buffer.alloc(24);
    for (let read = 0; read < MOST_PROCESSES; read++) {
      if ((await ioctl(REQUESTS.readSnapshot, entry)) < 0) return undefined;
      if (entry.readUInt8(0) !== 0) break;
      const pid = entry.readInt32LE(8);
      if (pid > 0) processes.push({ pid, memoryUsedBytes: Number(entry.readBigUInt64LE(16)) });
    }
    return processes;
  } finally {
    await ioctl(REQUESTS.releaseSnapshot);
  }
}
