import { existsSync, readdirSync, readFileSync, readlinkSync } from "node:fs";
import { groupBy } from "../common/collections.js";
import { orAbsent, orUndefined } from "../common/errors.js";
import { truncate } from "../common/text.js";
import { type OpenFiles, scanOpenFiles } from "./open-files.js";

/** A process, told apart from a later one with the same pid by the clock tick at which it started. */
export interface ProcessId {
  pid: number;
  startTick: number;
}

export interface ProcessStat extends ProcessId {
  name: string;
  parentPid: number;
  processGroup: number;
  /** It has exited, and waits for its parent to notice. */
  zombie: boolean;
}

export interface ProcessInfo extends ProcessStat {
  uid: number;
  command: string;
  ageSeconds?: number;
}

const TICKS_PER_SECOND = 100;
const LONGEST_COMMAND = 4096;
const ROOT_PID_NAMESPACE = "pid:[4026531836]";

export function inRootPidNamespace(): boolean {
  return orUndefined(() => readlinkSync("/proc/self/ns/pid")) === ROOT_PID_NAMESPACE;
}

/** Parses `/proc/PID/stat`, whose second field is a name that may itself hold spaces and brackets. */
export function parseProcessStat(text: string): ProcessStat | undefined {
  const nameEnd = text.lastIndexOf(")");
  const fields = text.slice(nameEnd + 2).split(" ");
  const stat = {
    pid: Number.parseInt(text, 10),
    name: text.slice(text.indexOf("(") + 1, nameEnd),
    // A leader that has exited ahead of its other threads also reads Z, while they still hold its files.
    zombie: fields[0] === "Z" && Number(fields[17]) <= 1,
    parentPid: Number(fields[1]),
    processGroup: Number(fields[2]),
    startTick: Number(fields[19]),
  };
  return nameEnd > 0 && Number.isInteger(stat.pid + stat.parentPid + stat.startTick) ? stat : undefined;
}

/** The processes in one `proc` folder: the live one, or a capture's. See proc(5). */
export class ProcessTable {
  readonly #folder: string;

  constructor(folder: string) {
    this.#folder = folder;
  }

  get live(): boolean {
    return this.#folder === "/proc";
  }

  /** Whether some processes are not listed at all: from inside a PID namespace, or under the `hidepid` option. */
  get hidesProcesses(): boolean {
    return this.live && (!inRootPidNamespace() || !existsSync("/proc/1"));
  }

  read(path: string): string | undefined {
    return orAbsent(() => readFileSync(`${this.#folder}/${path}`, "utf8"));
  }

  /** One line of `/proc/PID/status`, less its name. */
  statusField(pid: number | "self", field: string): string | undefined {
    return this.read(`${pid}/status`)?.match(new RegExp(`^${field}:\\s*(.*)$`, "m"))?.[1];
  }

  /** One row of `/proc/PID/limits`, such as `Max open files`. */
  limit(pid: number | "self", name: string): { soft: number; hard: number } | undefined {
    const [, soft, hard] = this.read(`${pid}/limits`)?.match(new RegExp(`^${name} +(\\w+) +(\\w+)`, "m")) ?? [];
    const amount = (text?: string) => (text === "unlimited" ? Number.POSITIVE_INFINITY : Number(text));
    return soft === undefined ? undefined : { soft: amount(soft), hard: amount(hard) };
  }

  pids(): number[] {
    return (orAbsent(() => readdirSync(this.#folder)) ?? []).map(Number).filter((pid) => pid > 0);
  }

  stat(pid: number): ProcessStat | undefined {
    return parseProcessStat(this.read(`${pid}/stat`) ?? "");
  }

  isRunning({ pid, startTick }: ProcessId): boolean {
    const stat = this.stat(pid);
    return stat?.startTick === startTick && !stat.zombie;
  }

  describe(pid: number): ProcessInfo | undefined {
    const stat = this.stat(pid);
    const uid = Number.parseInt(this.statusField(pid, "Uid") ?? "", 10);
    if (!stat || Number.isNaN(uid)) return undefined;
    const command = this.read(`${pid}/cmdline`)?.replaceAll("\0", " ").trim() || `[${stat.name}]`;
    const age = Number.parseFloat(this.read("uptime") ?? "") - stat.startTick / TICKS_PER_SECOND;
    const ageSeconds = Number.isNaN(age) ? undefined : Math.max(0, Math.floor(age));
    return { ...stat, uid, command: truncate(command, LONGEST_COMMAND), ageSeconds };
  }

  /** Everything below the `ancestors`, parents first. */
  descendants(ancestors: readonly number[]): ProcessStat[] {
    const everyone = this.pids().flatMap((pid) => this.stat(pid) ?? []);
    const children = groupBy(everyone, ({ parentPid }) => parentPid);
    // A set visits what is added while it is iterated, and holds nothing twice.
    const found = new Set(ancestors.flatMap((pid) => children.get(pid) ?? []));
    for (const { pid } of found) for (const child of children.get(pid) ?? []) found.add(child);
    return [...found];
  }

  /** These processes and everything below them, each once. */
  families(pids: readonly number[]): ProcessStat[] {
    const below = this.descendants(pids);
    const heads = [...new Set(pids)].filter((pid) => !below.some((member) => member.pid === pid));
    return [...heads.flatMap((pid) => this.stat(pid) ?? []), ...below];
  }

  openFiles(paths: ReadonlySet<string>, pids: readonly number[] = this.pids()): OpenFiles {
    return scanOpenFiles(this.#folder, pids, paths);
  }
}

/**
 * The pids of those `members` that are below one of the `ancestors`, at any depth.
 * @param members Parents first.
 */
export function pidsBelow(ancestors: ReadonlySet<number | undefined>, members: readonly ProcessStat[]): Set<number> {
  const below = new Set<number>();
  for (const { pid, parentPid } of members) if (ancestors.has(parentPid) || below.has(parentPid)) below.add(pid);
  return below;
}

export const liveProcesses = new ProcessTable("/proc");

/** This process, as a record names its keeper. */
export function ownProcessId(): ProcessId {
  return { pid: process.pid, startTick: liveProcesses.stat(process.pid)?.startTick ?? 0 };
}
