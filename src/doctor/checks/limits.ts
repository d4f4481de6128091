import { formatBytes } from "../../common/text.js";
import type { ProcessTable } from "../../host/processes.js";
import { type Finding, fail, pass, warn } from "../../vendors/checkup.js";
import type { BoundCheck } from "../run-checks.js";
import type { Subject, Survey } from "../survey.js";

const ENOUGH_LOCKED_BYTES = 2 ** 30;
const KERNEL_DEFAULT_LOCKED_BYTES = 8 * 2 ** 20;
/** The usual default is 1024, and runs out. What lies between this and the vendor's figure rarely does. */
const ENOUGH_OPEN_FILES = 4096;
const CAP_IPC_LOCK = 1n << 14n;

export function limitChecks(survey: Survey, { checkup: { limits } }: Subject): BoundCheck[] {
  if (!limits) return [];
  const memlock: BoundCheck = { id: "host.memlock", run: () => judgeMemlock(survey) };
  const { openFiles } = limits;
  return openFiles ? [memlock, { id: "host.open-files", run: () => judgeOpenFiles(survey, openFiles) }] : [memlock];
}

/** The capability counts only in the host's own user namespace, which maps every uid. */
function isExempt(processes: ProcessTable): boolean {
  const capabilities = BigInt(`0x${processes.statusField("self", "CapEff") ?? 0}`);
  return (capabilities & CAP_IPC_LOCK) !== 0n && Boolean(processes.read("self/uid_map")?.includes("4294967295"));
}

function judgeMemlock({ machine: { processes }, inContainer }: Survey): Finding | undefined {
  const limit = processes.limit("self", "Max locked memory");
  if (!limit) return undefined;
  if (limit.soft >= ENOUGH_LOCKED_BYTES) return pass("Enough memory may be locked");
  const summary = `Locked memory is limited to ${formatBytes(limit.soft)}, and the runtime pins far more`;
  const forEver =
    "In a systemd unit: LimitMEMLOCK=infinity\nFor logins: echo '* - memlock unlimited' | sudo tee /etc/security/limits.d/memlock.conf";
  const hardKib = Number.isFinite(limit.hard) ? Math.floor(limit.hard / 1024) : "unlimited";
  const raise = limit.hard >= ENOUGH_LOCKED_BYTES ? `ulimit -l ${hardKib}` : "As root: ulimit -l unlimited";
  const fix = inContainer ? "Start the container with --ulimit memlock=-1" : `${raise}\n${forEver}`;
  if (!isExempt(processes)) return fail(summary, fix);
  if (limit.soft >= KERNEL_DEFAULT_LOCKED_BYTES) return pass("This process is exempt from the limit on locked memory");
  return warn(`${summary}. Root is exempt, but a job that changes user is not`, fix);
}

function judgeOpenFiles({ machine: { processes }, inContainer }: Survey, advised: number): Finding | undefined {
  // Node raises its own soft limit as it starts, so the one that a job would get is its parent's.
  const limits = (["self", process.ppid] as const).flatMap((pid) => processes.limit(pid, "Max open files") ?? []);
  if (!limits[0]) return undefined;
  const most = Math.min(...limits.map(({ soft }) => soft));
  if (most >= ENOUGH_OPEN_FILES) return pass(`${most} files may be open`);
  const raise =
    limits[0].hard >= ENOUGH_OPEN_FILES
      ? `ulimit -n ${Math.min(advised, limits[0].hard)}`
      : `As root: ulimit -n ${advised}`;
  const fix = inContainer
    ? `Start the container with --ulimit nofile=${advised}`
    : `${raise}\nIn a systemd unit: LimitNOFILE=${advised}`;
  return warn(`Only ${most} files may be open at once, where the vendor advises ${advised}`, fix);
}
