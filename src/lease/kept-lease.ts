import { orUndefined } from "../common/errors.js";
import type { Flag } from "../host/flags.js";
import type { Machine } from "../host/machine.js";
import { HEARTBEAT_MS } from "../inventory/claims.js";
import type { ClaimRecord } from "../inventory/record.js";
import { ClaimFile } from "./claim-file.js";
import { DeviceLocks } from "./device-locks.js";

/** What a process that has inherited a lease's descriptors needs in order to keep it. */
export interface Estate {
  id: string;
  record: ClaimRecord;
  flags: readonly Flag[];
}

/** A lease that this process keeps: its locks, and its record, which is put back whenever a clean-up removes it. */
export class KeptLease {
  readonly id: string;
  readonly file: ClaimFile;
  readonly #locks: DeviceLocks;
  readonly #heartbeat = setInterval(() => this.#restore(), HEARTBEAT_MS).unref();

  constructor(machine: Machine, id: string, record: ClaimRecord, locks: DeviceLocks) {
    this.id = id;
    this.file = new ClaimFile(machine, id, "lease", record);
    this.#locks = locks;
  }

  static inherit(machine: Machine, { id, record, flags }: Estate): KeptLease {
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

  get estate(): Estate {
    return { id: this.id, record: this.file.record, flags: this.#locks.raised };
  }

  /** Does nothing the second time. */
  release(): void {
    clearInterval(this.#heartbeat);
    this.file.withdraw(() => this.#locks.release());
  }

  #restore(): void {
    this.file.restore();
    // Even with the record in place: the folder may have been replaced between the locking and the recording.
    orUndefined(() => this.#locks.followStateFolder());
  }
}
