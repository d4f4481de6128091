import { orUndefined } from "../common/errors.js";
import type { Environment } from "../host/host.js";
import type { Machine } from "../host/machine.js";
import { userName } from "../host/users.js";
import type { JobEnding, Progress, Submission } from "./details.js";
import { ENTRY_BYTES, type EntryFields, readCancellation } from "./entry-format.js";
import type { Segment } from "./segments.js";
import type { JobState } from "./types.js";
import { type KeptEntry, orHistoryWarning, SegmentWriter } from "./writer.js";

/** What a process that has inherited a recorder's descriptor needs in order to keep the job's entry. */
export interface JobEstate {
  fields: EntryFields;
  segment: Segment;
  offset: number;
}

export function stateAfter({ exitCode, timedOut, cancelled }: JobEnding): JobState {
  if (cancelled) return "cancelled";
  if (timedOut) return "timedOut";
  return exitCode === undefined ? "lost" : exitCode === 0 ? "succeeded" : "failed";
}

/**
 * The one writer of a job's history, whatever sort of job it is. The job is `lost` if this process goes before
 * `finish`. No method throws.
 */
export class JobRecorder {
  readonly #machine: Machine;
  readonly #fields: EntryFields;
  readonly #attempts: Progress["attempts"] = [];
  /** Absent if the history could not be written. */
  #entry?: KeptEntry;

  private constructor(machine: Machine, fields: EntryFields, entry: KeptEntry | undefined) {
    this.#machine = machine;
    this.#fields = fields;
    this.#entry = entry;
  }

  static submit(machine: Machine, id: string, submission: Submission, env?: Environment): JobRecorder {
    const type = submission.type === "sweep" ? "sweep" : "job";
    const fields = newFields({ id, type, state: "waiting", name: submission.name });
    const entry = SegmentWriter.begin(machine, fields, (writer) => {
      const envAt = env && writer.addDetails([{ id, env }])[0];
      return writer.addDetails([{ id, ...submission, envAt }])[0];
    });
    return new JobRecorder(machine, fields, entry);
  }

  static inherit(machine: Machine, fd: number, { fields, segment, offset }: JobEstate): JobRecorder {
    return new JobRecorder(machine, fields, { writer: new SegmentWriter(segment, fd), offset });
  }

  get id(): string {
    return this.#fields.id;
  }

  /** How often it has been started. */
  get attempts(): number {
    return this.#attempts.length;
  }

  /** For a sweep: records these lines as pending. They are kept alive with it. */
  submitLines(lines: readonly ({ id: string } & Pick<Submission, "command" | "line" | "log">)[]): JobRecorder[] {
    const entries = lines.map(({ id }) => newFields({ id, type: "job", state: "pending", sweep: this.id }));
    const writer = lines.length > 0 ? this.#entry?.writer : undefined;
    const first = orHistoryWarning(this.#machine, () => {
      // The details go first, so that an entry never points to nothing.
      const offsets = writer?.addDetails(
        lines.map((line) => ({ type: "line", ...line, sweepAt: this.#fields.submissionAt })),
      );
      return writer?.addEntries(
        entries.map((fields, index) => Object.assign(fields, { submissionAt: offsets?.[index] })),
      );
    });
    return entries.map((fields, index) => {
      const entry = writer && first !== undefined ? { writer, offset: first + index * ENTRY_BYTES } : undefined;
      return new JobRecorder(this.#machine, fields, entry);
    });
  }

  /** Has it wait for an attempt: a line that its sweep has taken up, or a job that is to be tried again. */
  wait(): void {
    this.#save({ state: "waiting", endedMs: undefined, exitCode: undefined });
  }

  /** Puts a line back among those that its sweep has not taken up. */
  putBack(): void {
    this.#save({ state: "pending", endedMs: undefined, exitCode: undefined }, this.attempts > 0 ? {} : undefined);
  }

  start(devices: readonly string[]): void {
    const nowMs = Date.now();
    this.#attempts.push({ devices: [...devices], startedMs: nowMs });
    this.#save({ state: "running", devices, attempts: this.attempts, startedMs: this.#fields.startedMs ?? nowMs }, {});
  }

  /** Notes how the running attempt has ended. It is written with the next change. */
  endAttempt({ exitCode, signal }: JobEnding): void {
    const attempt = this.#attempts.at(-1);
    if (attempt && attempt.endedMs === undefined) Object.assign(attempt, { endedMs: Date.now(), exitCode, signal });
  }

  finish(how: JobEnding, state = stateAfter(how)): void {
    const { exitCode, signal, timedOut, unused, cancelled, needsDiagnosis, error } = how;
    const cancelledBy = cancelled ? (this.cancelledBy() ?? how.cancelledBy) : undefined;
    const ending = { exitCode, signal, timedOut, unused, cancelled, cancelledBy, needsDiagnosis, error };
    this.endAttempt(ending);
    // A sweep that is stopped can have 100,000 lines of which there is nothing more to say.
    const isUntouched = this.#fields.sweep !== undefined && this.attempts === 0 && error === undefined;
    this.#save({ state, exitCode, endedMs: Date.now() }, isUntouched ? undefined : { ending });
    if (this.#fields.sweep === undefined) this.close();
  }

  /** The user who has asked for its end with `cancel`. */
  cancelledBy(): string | undefined {
    const entry = this.#entry;
    const uid = entry && orUndefined(() => readCancellation(entry.writer.fd, entry.offset));
    return uid === undefined ? undefined : userName(uid);
  }

  /** For handing a job that has not started to another process. Absent if it is not recorded. */
  get estate(): { fd: number; estate: JobEstate } | undefined {
    if (!this.#entry) return undefined;
    const { writer, offset } = this.#entry;
    return { fd: writer.fd, estate: { fields: this.#fields, segment: writer.segment, offset } };
  }

  /** Leaves it as it is. Later changes are not written. */
  close(): void {
    this.#entry?.writer.close();
    this.#entry = undefined;
  }

  #save(changes: Partial<EntryFields>, progress?: Pick<Progress, "ending">): void {
    Object.assign(this.#fields, changes);
    if (!this.#entry) return;
    const { writer, offset } = this.#entry;
    const addProgress = () => writer.addDetails([{ id: this.id, attempts: this.#attempts, ...progress }])[0];
    // On a full disk the entry still gets its state and exit code.
    if (progress) this.#fields.progressAt = orHistoryWarning(this.#machine, addProgress) ?? this.#fields.progressAt;
    orHistoryWarning(this.#machine, () => writer.rewriteEntry(offset, this.#fields));
  }
}

function newFields(own: Pick<EntryFields, "id" | "type" | "state" | "name" | "sweep">): EntryFields {
  return { ...own, submittedMs: Date.now(), attempts: 0, devices: [] };
}
