import { groupBy } from "../../common/collections.js";
import { formatDuration } from "../../common/duration.js";
import { plural, truncate } from "../../common/text.js";
import { ownUid } from "../../host/users.js";
import { idsOf } from "../../inventory/discovery.js";
import type { Holder } from "../../inventory/types.js";
import { type Finding, fail, pass, warn } from "../../vendors/checkup.js";
import type { BoundCheck } from "../run-checks.js";
import type { Subject, Survey } from "../survey.js";
import { afterDriver } from "./devices.js";

const MOST_NAMED = 3;
const LONGEST_COMMAND = 80;

type Devices = Subject["devices"];

export function holderChecks(survey: Survey, subject: Subject): BoundCheck[] {
  const { kind, onRequest } = subject.vendor;
  return onRequest
    ? []
    : [{ id: `${kind}.holders`, after: afterDriver(subject), run: () => judgeHolders(survey, subject) }];
}

export function describeProcess({ pid, user, ageSeconds, command }: Holder): string {
  const age = ageSeconds === undefined ? "" : `, ${formatDuration(ageSeconds * 1000)} old`;
  return pid === 0
    ? "a process outside this PID namespace"
    : `pid ${pid} (${user}${age}: ${truncate(command, LONGEST_COMMAND)})`;
}

function judgeHolders(survey: Survey, { checkup, exam, devices }: Subject): Finding {
  const opened = checkup.wouldOpen?.(exam);
  const wanted = devices.filter(({ device }) => opened?.includes(device) ?? true);
  const isOthersLease = ({ id, listed }: Devices[number]) => listed.state === "leased" && !survey.leased.includes(id);
  const leased = wanted.filter(isOthersLease);
  const isWorking = ({ idle }: Holder) => !idle;
  const busy = wanted.filter((device) => !isOthersLease(device) && device.listed.holders.some(isWorking));
  const free = devices.filter(({ listed }) => listed.state === "free").length;
  const useTheFree = `chipmux run -- COMMAND takes ${free > 0 ? `one of the ${free} that are free` : "its turn"}`;

  if (busy.length > 0) {
    // It is a failure only where a device admits one process at a time. Others can be shared, at a cost.
    return { ...judgeBusy(survey, busy, useTheFree), status: opened ? "fail" : "warn" };
  }
  if (leased.length > 0) {
    const users = [...new Set(leased.map(({ listed }) => listed.lease?.user ?? "another user"))].join(", ");
    const finding = warn(
      `${idsOf(leased).join(",")}: leased by ${users}; a program started with no lease would collide`,
      useTheFree,
    );
    return { ...finding, outcome: opened && "needs-lease" };
  }
  const idle = [...new Set(wanted.flatMap(({ listed }) => listed.holders.map(({ pid }) => pid)))];
  const { holdersIncompleteReason: hidden } = survey.listing;
  const remarks = [idle.length > 0 && `open but idle: pid ${idle.join(", ")}`, hidden].filter(Boolean);
  return pass(
    [`No ${hidden ? "visible " : ""}process is using ${plural(wanted.length, checkup.noun)}`, ...remarks].join("; "),
  );
}

function describeUse(uses: readonly { id: string; holder: Holder }[]): string {
  const byProcess = [...groupBy(uses, ({ holder }) => holder.pid).values()];
  const named = byProcess.slice(0, MOST_NAMED).map((own) => {
    const { holder } = own[0] as (typeof own)[number];
    const has = holder.presumed ? "has the runtime's lock, so is on some of" : "has";
    return `${describeProcess(holder)} ${has} ${own.map(({ id }) => id).join(",")}`;
  });
  const more = byProcess.length > MOST_NAMED ? [`and ${byProcess.length - MOST_NAMED} more`] : [];
  return `In use: ${[...named, ...more].join("; ")}`;
}

function judgeBusy({ machine }: Survey, busy: Devices, useTheFree: string): Finding {
  const uses = busy.flatMap(({ id, listed }) =>
    listed.holders.flatMap((holder) => (holder.idle ? [] : { id, holder })),
  );
  const summary = describeUse(uses);
  const pids = [...new Set(uses.map(({ holder }) => holder.pid))];
  const { processes } = machine;

  if (ancestry(machine).some((pid) => pids.includes(pid))) {
    const fix =
      "Move the device calls out of that parent: even listing a framework's devices takes them. `chipmux ls --json` does not.";
    return fail(`${summary}. That process started this one, so its workers will wait for it for ever`, fix);
  }
  const isOthers = pids.some((pid) => processes.describe(pid)?.uid !== ownUid()) && ownUid() !== 0;
  const stop = `${isOthers ? "sudo " : ""}chipmux free ${idsOf(busy).join(" ")}`;
  if (pids.every((pid) => processes.stat(pid)?.parentPid === 1))
    return fail(
      `${summary}. Its parent has gone, so it may be left over from a stopped job`,
      `Stop only that: ${stop}\nOr leave it: ${useTheFree}`,
    );
  const tookAll =
    pids.length === 1 && busy.length > 1
      ? "\nA process takes every device unless told otherwise; under chipmux run it takes its share."
      : "";
  return fail(summary, `Leave it be: ${useTheFree}\nOr stop it: ${stop}${tookAll}`);
}

/** This process and all above it. */
function ancestry({ processes }: Survey["machine"]): number[] {
  const pids = processes.live ? [process.pid] : [];
  for (const pid of pids) {
    const parent = processes.stat(pid)?.parentPid;
    if (parent) pids.push(parent);
  }
  return pids;
}
