import { sum } from "../../common/collections.js";
import { formatMoment } from "../../common/moment.js";
import type { UsageRow } from "../../history/types.js";
import { readUsage } from "../../history/usage.js";
import { defineCommand, JSON_FLAG, KIND_FLAG } from "../command.js";
import { print, printJson, warn } from "../output.js";
import { PERIOD_FLAGS } from "../period-flags.js";
import { printSimulated } from "../render.js";
import { printTable } from "../table.js";

const BAR_WIDTH = 24;
const EIGHTHS = " ▏▎▍▌▋▊▉";

export const command = defineCommand({
  usage: "[OPTIONS]",
  details: "It counts every lease on this host, holds included. The default period is the last 30 days.",
  flags: {
    ...PERIOD_FLAGS,
    user: { value: "USER", short: "u", help: "this user only" },
    ...KIND_FLAG,
    ...JSON_FLAG,
  },
  async run({ json, ...query }) {
    const report = await readUsage(query);
    if (json) {
      printJson(report);
      return 0;
    }
    printSimulated(report);
    const period = `from ${formatMoment(report.since).slice(0, -3)} to ${formatMoment(report.until).slice(0, -3)}`;
    print(report.usage.length > 0 ? `Devices leased ${period}` : `No device was leased ${period}.`);
    if (report.usage.length > 0) printChart(report.usage);
    for (const warning of report.warnings) warn(warning);
    return 0;
  },
});

/** Hours on different kinds do not add up, so each user's share is of one kind. */
function printChart(usage: readonly UsageRow[]): void {
  const shareOf = ({ kind, deviceSeconds }: UsageRow) =>
    deviceSeconds / (sum(usage.map((row) => (row.kind === kind ? row.deviceSeconds : 0))) || 1);
  printTable(
    usage.toSorted((a, b) => a.kind.localeCompare(b.kind)),
    [
      { title: "USER", cell: ({ user }) => user },
      { title: "KIND", cell: ({ kind }) => kind },
      { title: "DEVICE-HOURS", cell: ({ deviceSeconds }) => formatHours(deviceSeconds / 3600) },
      { title: "JOBS", cell: ({ jobs }) => String(jobs) },
      { title: "HOLDS", cell: ({ holds }) => (holds > 0 ? String(holds) : undefined) },
      {
        title: "SHARE",
        cell: (row) => `${`${Math.round(100 * shareOf(row))}%`.padStart(4)} ${bar(shareOf(row))}`,
        style: () => "cyan",
      },
    ],
  );
}

function formatHours(hours: number): string {
  return hours.toFixed(hours >= 10 ? 1 : hours >= 0.1 ? 2 : 4);
}

function bar(share: number): string {
  const eighths = Math.max(1, Math.round(share * BAR_WIDTH * 8));
  return "█".repeat(eighths >> 3) + (EIGHTHS[eighths & 7] as string).trim();
}
