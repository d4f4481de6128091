import { DAY_MS, LONGEST_DAYS } from "../common/duration.js";
import { orUndefined } from "../common/errors.js";
import { LeaseMeter } from "../history/lease-meter.js";
import type { Flag } from "../host/flags.js";
import type { Machine } from "../host/machine.js";
import { HEARTBEAT_MS } from "../inventory/claims.js";
import { type ClaimRecord, endOf } from "../inventory/record.js";
import { ClaimFile } from "./claim-file.js";
import { DeviceLocks } from "./device-locks.js";

/** What a process that has inherited a lease's descriptors needs in order to keep it. */
export interface LeaseEstate {
  id: string;
  record: ClaimRecord;
  flags: readonly Flag[];
}

/**
 * A lease that this process keeps: its locks, its meter, and its record, which is put back whenever a clean-up removes
 * it.
 */
export class KeptLease {
  readonly id: string;
  readonly file: ClaimFile;
  readonly #locks: DeviceLocks;
  readonly #meter: LeaseMeter;
  readonly #heartbeat = setInterval(() => this.#beat(), HEARTBEAT_MS).unref();

  constructor(machine: Machine, id: string, record: ClaimRecord, locks: DeviceLocks) {
    this.id = id;
    // The meter comes first. Once the record is out, a job can start inside this lease, and must be metered after it.
    this.#meter = new LeaseMeter(machine, { ...record, id, isHold: record.type === "hold" });
    this.file = new ClaimFile(machine, id, "lease", record);
    this.#locks = locks;
  }

  static inherit(machine: Machine, { id, record, flags }: LeaseEstate): KeptLease {
    return new KeptLease(machine, id, record, new DeviceLocks(machine, flags));
  }

  /** False if the state folder could not be written. */
  get isRecorded(): boolean {
    return this.file.fd !== undefined;
  }

  /** Whoever inherits these keeps the lease alive. */
  get fds(): number[] {
    return [...this.#locks.fds, this.file.fd ?? []].flat();
  }

  get estate(): LeaseEstate {
    return { id: this.id, record: this.file.record, flags: this.#locks.raised };
  }

  /**
   * Calls `onTimeUp` at the end of a hold or a time limit, however often `extend` moves that.
   * @returns A function that calls it off.
   */
  whenTimeIsUp(onTimeUp: (limitMs: number) => void): () => void {
    let timer: NodeJS.Timeout | undefined;
    const lookAt = (endMs: number | undefined) => {
      if (endMs !== undefined)
        timer = setTimeout(look, Math.min(Math.max(0, endMs - Date.now()), LONGEST_DAYS * DAY_MS));
    };
    const look = () => {
      const record = this.file.current();
      const endMs = endOf(record) as number;
      if (endMs > Date.now()) lookAt(endMs);
      else onTimeUp(endMs - record.sinceMs);
    };
    lookAt(this.file.record.untilMs);
    return () => clearTimeout(timer);
  }

  /** Does nothing the second time. */
  release(): void {
    clearInterval(this.#heartbeat);
    this.#meter.stop();
    this.file.withdraw(() => this.#locks.release());
  }

  #beat(): void {
    this.#meter.tick();
    this.file.restore();
    // Even with the record in place: the folder may have been replaced between the locking and the recording.
    orUndefined(() => this.#locks.followStateFolder());
  }
}
