import { statSync } from "node:fs";
import { plural, shellJoin } from "../../common/text.js";
import { containerArguments } from "../../export/container/arguments.js";
import { containerNeeds } from "../../export/container/needs.js";
import { idsOf } from "../../inventory/discovery.js";
import { type Finding, fail, pass } from "../../vendors/checkup.js";
import { combine } from "../combine.js";
import type { BoundCheck } from "../run-checks.js";
import type { Subject, Survey } from "../survey.js";

const REMAKE_NODES = "sudo udevadm trigger\nIf that does not bring it back, restart the host.";

export function deviceChecks(survey: Survey, subject: Subject): BoundCheck[] {
  const { kind, onRequest } = subject.vendor;
  if (onRequest) return [];
  return [
    { id: `${kind}.driver`, run: () => judgeDriver(survey, subject) },
    { id: `${kind}.nodes`, after: afterDriver(subject), run: () => judgeNodes(survey, subject) },
  ];
}

/** A check is skipped for want of a driver only if no device has one. Otherwise it can still judge those that do. */
export function afterDriver({ vendor, devices }: Subject): string[] {
  return devices.some(({ device }) => device.nodes.length > 0) ? [] : [`${vendor.kind}.driver`];
}

function judgeDriver({ machine, inContainer }: Survey, { devices, checkup, exam }: Subject): Finding {
  const isBound = (pci: string) => machine.linkName(`/sys/bus/pci/devices/${pci}/driver`) !== undefined;
  // Of a chip with two functions, one may have its node and the other not.
  const lacking = devices.filter(
    ({ device, unusable }) => unusable && (device.nodes.length === 0 || /driver|bound/.test(unusable)),
  );
  // A container is often given only some of the devices, and a driver's library then knows no others.
  const isWithheld = ({ device: { pci } }: Subject["devices"][number]) =>
    inContainer && pci !== undefined && isBound(pci);
  const broken = lacking.length < devices.length ? lacking.filter((device) => !isWithheld(device)) : lacking;
  const [first] = broken;
  if (!first) return pass(`A driver is bound to ${plural(devices.length - lacking.length, checkup.noun)}`);
  const whose = inContainer && !isWithheld(first) ? ". That is the host's fault, and no container flag will help" : "";
  const fix = checkup.driverFix?.(exam, first.device) ?? "Install and load the vendor's driver.";
  return fail(`${idsOf(broken).join(",")}: ${first.unusable}${whose}`, fix);
}

async function judgeNodes(survey: Survey, { devices, checkup }: Subject): Promise<Finding | undefined> {
  const { machine, inContainer } = survey;
  const bound = devices.filter(({ device }) => device.nodes.length > 0 || device.commonNode);
  const passedIn = bound.filter(({ device }) => device.nodes.some((node) => machine.access(node) !== "missing"));
  const wanted = inContainer && passedIn.length > 0 ? passedIn : bound;
  const nodes = [
    ...new Set(wanted.flatMap(({ device }) => [...device.nodes, ...(checkup.sharedNodes?.(device) ?? [])])),
  ];

  const missing = nodes.filter((node) => machine.access(node) === "missing");
  if (missing.length > 0 && inContainer) return notPassedIn(survey, idsOf(wanted), missing);
  const denied = nodes.filter((node) => machine.access(node) === "denied");
  const problems = [
    missing.length > 0 && fail(`The driver is bound, but the host has no ${missing.join(", ")}`, REMAKE_NODES),
    denied.length > 0 && fail(`This user may not read and write ${denied.join(", ")}`, permissionFix(survey, denied)),
  ].filter((problem) => problem !== false);
  const share = wanted.length < devices.length ? `, of the host's ${devices.length}` : "";
  return combine(problems, pass(`This user can open ${idsOf(wanted).join(",")}${share}`));
}

async function notPassedIn({ machine }: Survey, ids: string[], missing: string[]): Promise<Finding> {
  const needs = await containerNeeds(machine, ids);
  const asOnTheHost = <T extends { hostPath: string }>(path: T) => ({
    ...path,
    hostPath: path.hostPath.slice(machine.root.length),
  });
  // Variables are left out, since they cannot be worked out without the nodes.
  const flags = containerArguments({
    ...needs,
    nodes: needs.nodes.map(asOnTheHost),
    mounts: needs.mounts.filter(({ readOnly }) => !readOnly).map(asOnTheHost),
    env: {},
  });
  return fail(
    `The host is sound, but ${missing.join(", ")} ${missing.length === 1 ? "was" : "were"} not passed into this container`,
    `Start it with: ${shellJoin(flags)}\nOr, on the host, with a lease and the variables too: chipmux container --chips ${ids.length} -- docker run IMAGE`,
  );
}

function permissionFix({ machine, inContainer }: Survey, denied: string[]): string {
  const { mode, gid } = statSync(machine.path(denied[0] as string));
  const groupMay = (mode & 0o060) === 0o060 && gid !== 0;
  if (!groupMay)
    return `sudo chmod a+rw ${shellJoin(denied)}\nA udev rule with MODE="0666" keeps it so after a restart.`;
  return inContainer
    ? `Start the container with --group-add=${gid}`
    : `sudo usermod -aG ${gid} "$USER"\nThen log in again.`;
}
