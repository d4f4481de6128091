import { LATEST_DATE_MS } from "../common/moment.js";
import {
  AT,
  checksumOf,
  type EntryFields,
  type EntryType,
  isLease,
  KIND_BYTES,
  keeperFlag,
  NAMED_DEVICES,
  STATES,
  TYPES,
} from "./entry-format.js";
import type { JobState } from "./types.js";

const kindsByDigest = new Map<number, string>();

/** A cursor over some bytes of an index. A scan moves one along, so take from it what you need before the next. */
export class Entry {
  /** Its position in the index. */
  offset = 0;
  /** It was left unfinished by a process that has gone. */
  isAbandoned = false;
  // Decoded as it moves, since a scan asks for these a million times.
  idNumber = Number.NaN;
  /** 0 unless it is a sweep's line. */
  sweepNumber = Number.NaN;
  submittedMs = Number.NaN;
  /** 0 if it has not started. */
  startedMs = Number.NaN;
  endedMs = Number.NaN;
  type: EntryType = "job";
  isUnfinished = false;
  #stored: EntryFields["state"] = "pending";
  #start = 0;
  readonly #view: DataView;
  readonly #words: Int32Array;

  constructor(bytes: ArrayBufferLike) {
    this.#view = new DataView(bytes);
    this.#words = new Int32Array(bytes);
  }

  /** Far quicker than moving there. */
  isLeaseAt(start: number): boolean {
    return isLease(TYPES[this.#view.getUint8(start + AT.type)]);
  }

  /**
   * @returns Whether a sound entry starts there. Another user may have written anything, with a correct checksum too.
   */
  moveTo(start: number): boolean {
    const view = this.#view;
    const [type, stored] = [TYPES[view.getUint8(start + AT.type)], STATES[view.getUint8(start + AT.state)]];
    if (!type || !stored || checksumOf(this.#words, start >> 2) !== view.getInt32(start + AT.checksum, true))
      return false;
    this.#start = start;
    this.#stored = stored;
    this.type = type;
    this.isUnfinished = stored === "pending" || stored === "waiting" || stored === "running";
    this.idNumber = view.getFloat64(start + AT.id, true);
    this.sweepNumber = view.getFloat64(start + AT.sweep, true);
    this.submittedMs = view.getFloat64(start + AT.submittedMs, true);
    this.startedMs = view.getFloat64(start + AT.startedMs, true);
    this.endedMs = view.getFloat64(start + AT.endedMs, true);
    const [least, total] = [
      Math.min(this.idNumber, this.sweepNumber, this.submittedMs, this.startedMs, this.endedMs),
      this.idNumber + this.sweepNumber + this.submittedMs + this.startedMs + this.endedMs,
    ];
    return least >= 0 && total <= LATEST_DATE_MS && (!this.isUnfinished || Number.isInteger(this.keeperFlag));
  }

  get id(): string {
    return this.idNumber.toString(36);
  }

  /** A sweep keeps the entries of its lines. */
  get keeperFlag(): number {
    return keeperFlag(this.type, this.sweepNumber || this.idNumber);
  }

  get state(): JobState {
    const stored = this.#stored;
    // Its sweep looks at the mark before it starts the line.
    if (stored === "pending" && this.#word(AT.cancelledBy) !== 0) return "cancelled";
    if (this.isAbandoned) return "lost";
    return stored === "pending" ? "waiting" : stored;
  }

  /** Whether it is known to have lasted until then. */
  lastedUntil(ms: number): boolean {
    return (
      (this.isUnfinished && !this.isAbandoned) || this.endedMs >= ms || this.startedMs >= ms || this.submittedMs >= ms
    );
  }

  get exitCode(): number | undefined {
    const code = this.#view.getInt16(this.#start + AT.exitCode, true);
    return code < 0 ? undefined : code;
  }

  get attempts(): number {
    return this.#view.getUint16(this.#start + AT.attempts, true);
  }

  get nameHash(): number {
    return this.#word(AT.nameHash);
  }

  get submissionAt(): number {
    return this.#word(AT.submissionAt) >>> 0;
  }

  get progressAt(): number {
    return this.#word(AT.progressAt) >>> 0;
  }

  /** Empty if it has had no device. */
  get kind(): string {
    let digest = 0;
    for (let at = AT.kind; at < AT.kind + KIND_BYTES; at += 4) digest = Math.imul(digest, 0x01000193) ^ this.#word(at);
    let kind = kindsByDigest.get(digest);
    if (kind === undefined) {
      const bytes = Buffer.from(this.#view.buffer, this.#start + AT.kind, KIND_BYTES);
      kind = bytes.toString("latin1").replace(/[^a-z0-9]/g, "");
      kindsByDigest.set(digest, kind);
    }
    return kind;
  }

  get deviceCount(): number {
    return this.#view.getUint16(this.#start + AT.deviceCount, true);
  }

  /** The lowest index among its devices that is at least `from`, or -1. */
  nextDevice(from: number): number {
    for (let index = from; index < NAMED_DEVICES; index = (index | 31) + 1) {
      const bits = this.#word(AT.deviceMask + 4 * (index >> 5)) >> (index & 31);
      if (bits !== 0) return index + 31 - Math.clz32(bits & -bits);
    }
    return -1;
  }

  get devices(): string[] {
    const ids: string[] = [];
    for (let index = this.nextDevice(0); index >= 0; index = this.nextDevice(index + 1))
      ids.push(`${this.kind}:${index}`);
    return ids;
  }

  #word(field: number): number {
    return this.#words[(this.#start + field) >> 2] as number;
  }
}
