import { closeSync, openSync, readFileSync, readSync } from "node:fs";
import { sleep } from "../../common/async.js";
import { usageError } from "../../common/errors.js";
import { isLive } from "../../inventory/claims.js";
import { findDetached } from "../../job/detached.js";
import { type DetachedStatus, readStatus } from "../../job/detached-status.js";
import { defineCommand } from "../command.js";
import { pointToDoctor } from "../doctor-hint.js";
import { printJson, STDOUT, say, write } from "../output.js";
import { describeCancellation } from "../render.js";

const FOLLOW_INTERVAL_MS = 100;

export const command = defineCommand({
  usage: "[ID] [OPTIONS]",
  details: "With no id it takes your latest. How the job ended is said on stderr.",
  flags: {
    follow: { short: "f", help: "keep printing until the job ends, and exit with its code" },
    json: { help: "print its state and output as JSON" },
  },
  mostOperands: 1,
  async run({ follow, json }, [typedId]) {
    if (follow && json) throw usageError("--follow cannot be used with --json", "Give one of them.");
    const { id, logPath, statusPath } = findDetached(typedId);
    // Asked before each read, so that the last read comes after the job's last write.
    let active = isLive(logPath);
    if (json) {
      const {
        exitCode,
        signal,
        timedOut,
        unused,
        cancelled,
        cancelledBy,
        error: reason,
      } = readStatus(statusPath) ?? {};
      const outcome = { exitCode, signal, timedOut, unused, cancelled, cancelledBy, reason };
      printJson({ schema: 1, id, active, ...outcome, log: logPath, output: readFileSync(logPath, "utf8") });
      return 0;
    }

    const log = openSync(logPath, "r");
    copyNewOutput(log);
    while (follow && active) {
      await sleep(FOLLOW_INTERVAL_MS);
      active = isLive(logPath);
      copyNewOutput(log);
    }
    closeSync(log);
    const status = readStatus(statusPath);
    say(`${id} ${active && !status ? "has not ended yet" : describeEnd(status)}`, "dim");
    if (status?.needsDiagnosis) pointToDoctor(logPath);
    return follow ? (status?.exitCode ?? 1) : 0;
  },
});

function copyNewOutput(fd: number): void {
  const chunk = Buffer.allocUnsafe(64 * 1024);
  for (let bytes = readSync(fd, chunk); bytes > 0; bytes = readSync(fd, chunk)) write(STDOUT, chunk.subarray(0, bytes));
}

function describeEnd(status: DetachedStatus | undefined): string {
  if (!status) return "has ended, but its supervisor was killed before it could record how";
  if (status.error) return `never ran: ${status.error}`;
  if (status.cancelled) return `was ${describeCancellation(status)}`;
  if (status.unused) return "was stopped because it had opened none of its devices";
  if (status.timedOut) return "was stopped at its time limit";
  return status.signal ? `was killed by ${status.signal}` : `exited with code ${status.exitCode}`;
}
