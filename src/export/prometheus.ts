import type { Observation } from "../inventory/monitor.js";
import type { ClaimInfo, Device } from "../inventory/types.js";

export const CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8";

type Labels = Record<string, string | number | undefined>;
/** A sample whose value is unknown is left out. */
type Sample = [labels: Labels, value: number | undefined];
type Gauge = [name: string, help: string, samples: Sample[]];

const STATES: Device["state"][] = ["free", "leased", "busy", "unusable"];

/** Prometheus's text format. Command lines and notes are kept out: they may hold secrets, and never repeat. */
export function formatMetrics(observation: Observation): string {
  return [deviceGauges, leaseGauges, queueGauges, hostGauges]
    .flatMap((gauges) => gauges(observation))
    .map(formatGauge)
    .join("");
}

function deviceGauges({ devices }: Observation): Gauge[] {
  const labelsOf = ({ id, kind }: Device) => ({ device: id, kind });
  const each = (value: (device: Device) => number | undefined) =>
    devices.map((device): Sample => [labelsOf(device), value(device)]);
  const facts = devices.map((device): Sample => {
    const { model, pci, numaNode } = device;
    return [{ ...labelsOf(device), model, pci, numa_node: numaNode }, 1];
  });
  const states = devices.flatMap((device) =>
    STATES.map((state): Sample => [{ ...labelsOf(device), state }, Number(device.state === state)]),
  );
  return [
    ["device_info", "What the device is. Always 1.", facts],
    ["device_state", "1 for the state that the device is in, and 0 for the others.", states],
    ["device_holders", "Processes seen to be using the device.", each(({ holders }) => holders.length)],
    ["device_memory_total_bytes", "The device's memory.", each((device) => device.memoryTotalBytes)],
    ["device_memory_used_bytes", "Memory in use.", each(({ readings }) => readings.memoryUsedBytes)],
    ["device_utilization_ratio", "Share of time spent computing.", each(({ readings }) => readings.utilization)],
    ["device_temperature_celsius", "Temperature.", each(({ readings }) => readings.temperatureCelsius)],
    ["device_power_watts", "Power drawn.", each(({ readings }) => readings.powerWatts)],
  ];
}

function leaseGauges({ leases }: Observation): Gauge[] {
  const each = (value: (lease: Observation["leases"][number]) => number | undefined) =>
    leases.map((lease): Sample => [claimLabels(lease), value(lease)]);
  const members = leases.flatMap((lease) =>
    [...new Set(lease.devices)].map((device): Sample => [{ ...claimLabels(lease), device }, 1]),
  );
  return [
    ["leases", "Leases that are held.", [[{}, leases.length]]],
    ["lease_device_info", "A device of a lease. Always 1.", members],
    ["lease_start_time_seconds", "When the lease was granted.", each(({ since }) => unixSeconds(since))],
    ["lease_end_time_seconds", "When its time is up.", each(({ until }) => unixSeconds(until))],
    [
      "lease_idle_seconds",
      "How long it has sat idle, or 0 if it is not flagged.",
      each(({ idleSince }) => age(idleSince)),
    ],
  ];
}

function queueGauges({ waiting }: Observation): Gauge[] {
  const each = (value: (waiter: Observation["waiting"][number]) => number) =>
    waiting.map((waiter): Sample => [claimLabels(waiter), value(waiter)]);
  return [
    ["queue_length", "Requests that are waiting.", [[{}, waiting.length]]],
    ["queue_position", "A request's place in its line, from 1.", each(({ position }) => position)],
    ["queue_requested_devices", "How many devices it asks for.", each(({ chips }) => chips)],
    ["queue_wait_seconds", "How long it has waited.", each(({ since }) => age(since))],
  ];
}

function hostGauges({ slice, simulated = false, holdersComplete, warnings }: Observation): Gauge[] {
  const place = { type: slice?.type, topology: slice?.topology, hosts: slice?.hosts, worker: slice?.workerId };
  return [
    ["slice_info", "The slice that this host belongs to. Always 1.", slice ? [[place, 1]] : []],
    ["simulated", "1 on a simulated host.", [[{}, Number(simulated)]]],
    ["holders_complete", "0 if some processes are hidden from the exporter.", [[{}, Number(holdersComplete)]]],
    ["warnings", "Things that went wrong in taking these readings.", [[{}, warnings.length]]],
  ];
}

function claimLabels({ id, kind, user, type }: ClaimInfo): Labels {
  return { id, kind, user, type };
}

function unixSeconds(time: string | undefined): number | undefined {
  return time === undefined ? undefined : Date.parse(time) / 1000;
}

function age(since: string | undefined): number {
  return since === undefined ? 0 : Math.max(0, Date.now() - Date.parse(since)) / 1000;
}

function formatGauge([shortName, help, samples]: Gauge): string {
  const name = `chipmux_${shortName}`;
  const lines = samples.flatMap(([labels, value]) =>
    value === undefined ? [] : `${name}${formatLabels(labels)} ${value}\n`,
  );
  return lines.length > 0 ? `# HELP ${name} ${help}\n# TYPE ${name} gauge\n${lines.join("")}` : "";
}

function formatLabels(labels: Labels): string {
  const quote = (text: string) => `"${text.replace(/["\\]/g, "\\$&").replaceAll("\n", "\\n")}"`;
  const pairs = Object.entries(labels).flatMap(([name, value]) =>
    value === undefined ? [] : `${name}=${quote(`${value}`)}`,
  );
  return pairs.length > 0 ? `{${pairs.join(",")}}` : "";
}
