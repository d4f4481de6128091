import { formatDuration } from "../../common/duration.js";
import { describeCancellation, plural, truncate } from "../../common/text.js";
import type { LineJob, LineOutcome } from "./line-job.js";
import { onlySetsUpShell, type SweepLine } from "./lines.js";
import type { Say, SweepResult } from "./types.js";

/** In a longer sweep, successes that come faster than anybody reads are only counted. */
const MOST_JOBS_ALL_SHOWN = 100;
const PROGRESS_INTERVAL_MS = 200;
const MOST_SETTINGS_NAMED = 3;

/** Tells how a sweep is going, on a terminal or in its log. */
export class Narrator {
  readonly #say: Say;
  #lastSaidMs = 0;
  #settingsNamed = 0;

  constructor(say: Say) {
    this.#say = say;
  }

  linesRead(lines: readonly SweepLine[]): void {
    for (const { line, command } of lines) {
      if (!onlySetsUpShell(command) || ++this.#settingsNamed > MOST_SETTINGS_NAMED) continue;
      this.#say(
        `warning: line ${line}, \`${truncate(command, 60)}\`, cannot affect the next, because each line has a shell ` +
          "of its own. Do that before `chipmux batch`, or join it to each command with &&.",
        "yellow",
      );
    }
  }

  attemptEnded({ outcome, latest, source }: LineJob, done: number, total: number): void {
    const isRoutine = outcome?.status === "succeeded" && done < total && total > MOST_JOBS_ALL_SHOWN;
    if (isRoutine && Date.now() - this.#lastSaidMs < PROGRESS_INTERVAL_MS) return;
    this.#lastSaidMs = Date.now();
    const end: Partial<LineOutcome> = outcome ?? latest ?? {};
    const place = end.devices ? ` on ${end.devices.join(",")}` : "";
    const next = outcome ? "" : ", to be tried again";
    const tone = !outcome ? "yellow" : outcome.status === "failed" ? "red" : undefined;
    this.#say(`[${done}/${total}] ${describeEnd(end)}${place}${next}: ${truncate(source.command, 80)}`, tone);
  }

  setAside(devices: readonly string[], failures: number): void {
    this.#say(
      `warning: setting ${devices.join(",")} aside. ${failures} lines in a row have failed there at once, and one has ` +
        "now succeeded elsewhere. The others run again; see `chipmux doctor`.",
      "yellow",
    );
  }
}

export function describeEnd(end: Partial<LineOutcome>): string {
  const { exitCode, timedOut, unused, cancelled, cancelledBy, error } = end;
  if (exitCode === 0) return "ok";
  if (cancelled && !error) return describeCancellation(cancelledBy);
  if (unused) return "opened no device";
  return timedOut ? "timed out" : (error ?? `exit ${exitCode}`);
}

export function summarize({ jobs, succeeded, failed, notRun, succeededBefore, setAside, logs, tookMs }: SweepResult) {
  const counts = [`${succeeded} succeeded`, `${failed} failed`, notRun > 0 ? `${notRun} not run` : []].flat();
  return [
    `${plural(jobs.length, "job")} in ${formatDuration(tookMs)}: ${counts.join(", ")}.`,
    succeededBefore > 0 ? `${succeededBefore} had succeeded before.` : [],
    setAside.length > 0 ? `Set aside: ${setAside.join(",")}.` : [],
    jobs.length > 0 ? `Logs: ${logs}` : [],
  ]
    .flat()
    .join(" ");
}
