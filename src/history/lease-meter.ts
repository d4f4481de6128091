import { orUndefined } from "../common/errors.js";
import type { Machine } from "../host/machine.js";
import type { EntryFields } from "./entry-format.js";
import { type KeptEntry, SegmentWriter } from "./writer.js";

/** Each gets a last tick at exit, since a program need not release its lease. */
const running = new Set<LeaseMeter>();
const tickAll = () => {
  for (const meter of running) meter.tick();
};

/** A lease's entry in the history, from which `usage` counts. */
export class LeaseMeter {
  readonly #fields: EntryFields;
  #entry?: KeptEntry;

  constructor(machine: Machine, lease: { id: string; isHold: boolean; devices: string[]; sinceMs: number }) {
    const { id, isHold, devices, sinceMs } = lease;
    const type = isHold ? "hold" : "lease";
    this.#fields = { id, type, state: "running", devices, attempts: 0, submittedMs: sinceMs, startedMs: sinceMs };
    this.#entry = SegmentWriter.begin(machine, this.#fields);
    if (running.size === 0) process.on("exit", tickAll);
    running.add(this);
  }

  /** Says that the lease has lasted until now, which is what counts if its keeper or the host dies. */
  tick(): void {
    const entry = this.#entry;
    if (entry) orUndefined(() => entry.writer.rewriteEntry(entry.offset, { ...this.#fields, endedMs: Date.now() }));
  }

  /** Does nothing the second time. */
  stop(): void {
    this.#fields.state = "succeeded";
    this.tick();
    this.#entry?.writer.close();
    this.#entry = undefined;
    if (running.delete(this) && running.size === 0) process.off("exit", tickAll);
  }
}
