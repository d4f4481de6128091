import { overlap } from "../../common/collections.js";

// A bad device fails each line at once, and so is always the one that is free for the next. But a run of bad lines does
// the same to a good device. What tells them apart is whether one of those lines succeeds elsewhere.

/** Long enough for a framework to load and then fail to open the device. */
const AT_ONCE_MS = 30_000;
const FIRST_PATIENCE = 3;
const PAUSE_MS = { first: 1000, longest: 60_000 };

/** Devices on which every line has failed at once since the last that did not. */
interface Suspect<Line> {
  devices: readonly string[];
  lines: Set<Line>;
  /** The lines that have also failed elsewhere do not count. */
  strikes: number;
  /** How many strikes it takes. */
  patience: number;
  pausedUntilMs: number;
  /** The line that is being run elsewhere to find out. */
  trial?: Line;
  /** One of its lines has succeeded elsewhere. */
  isToBlame: boolean;
}

export interface EndedAttempt {
  devices: readonly string[];
  succeeded: boolean;
  isFirst: boolean;
  tookMs: number;
}

export interface Findings<Line> {
  /** Each with the lines that have failed on it, which deserve another attempt. */
  setAside: { devices: readonly string[]; strikes: number; lines: Line[] }[];
  /** Failed lines to run again, on devices that are not under suspicion. */
  trials: Line[];
}

/** Finds the devices that fail a sweep's lines through no fault of the lines. */
export class DeviceHealth<Line> {
  readonly setAside: string[] = [];
  /** By their devices. */
  readonly #suspects = new Map<string, Suspect<Line>>();
  readonly #seen = new Set<string>();
  /** The sets on which a line has succeeded at its first attempt. */
  readonly #proven = new Map<string, readonly string[]>();

  /** The devices that have failed often enough to be tested. */
  get suspected(): string[] {
    return this.#doubted().flatMap(({ devices }) => devices);
  }

  /**
   * Those that get no line for now, so that they do not use up the sweep before a verdict is in.
   * @param running The devices of the lines that are running. Without a sound one among them, nothing is paused.
   */
  paused(running: readonly string[], nowMs: number): string[] {
    const { suspected } = this;
    const isFaultOfLines = 2 * suspected.length > this.#seen.size;
    if (isFaultOfLines || running.every((id) => suspected.includes(id))) return [];
    return this.#doubted().flatMap(({ devices, pausedUntilMs }) => (nowMs < pausedUntilMs ? devices : []));
  }

  noteStart(devices: readonly string[]): void {
    for (const id of devices) this.#seen.add(id);
  }

  /** @param isOver Whether a failed line has no retry left, and so could serve as a trial. */
  noteEnd(line: Line, attempt: EndedAttempt, nowMs: number, isOver: (line: Line) => boolean): Findings<Line> {
    const { devices, succeeded, isFirst, tookMs } = attempt;
    const hasBeenCounted = this.#weighAsEvidence(line, attempt);
    if (succeeded && isFirst) this.#proven.set(devices.join(), devices);
    if (succeeded || tookMs > AT_ONCE_MS) this.#suspects.delete(devices.join());
    else if (!hasBeenCounted && !overlap(devices, this.setAside)) this.#strike(line, devices, nowMs);

    const findings: Findings<Line> = { setAside: [], trials: [] };
    for (const suspect of this.#doubted().filter((one) => this.#hasSoundAlternative(one))) {
      if (suspect.isToBlame) {
        this.#suspects.delete(suspect.devices.join());
        this.setAside.push(...suspect.devices);
        findings.setAside.push({ devices: suspect.devices, strikes: suspect.strikes, lines: [...suspect.lines] });
      } else if (suspect.trial === undefined) {
        suspect.trial = [...suspect.lines].findLast(isOver);
        if (suspect.trial !== undefined) findings.trials.push(suspect.trial);
      }
    }
    return findings;
  }

  #doubted(): Suspect<Line>[] {
    return [...this.#suspects.values()].filter(({ strikes, patience }) => strikes >= patience);
  }

  #hasSoundAlternative(suspect: Suspect<Line>): boolean {
    const unsound = [...suspect.devices, ...this.setAside, ...this.suspected];
    return [...this.#proven.values()].some((devices) => !overlap(devices, unsound));
  }

  /** @returns Whether the line counts against some devices already. */
  #weighAsEvidence(line: Line, { devices, succeeded }: EndedAttempt): boolean {
    const earlier = [...this.#suspects.values()].filter(({ lines }) => lines.has(line));
    for (const suspect of earlier) {
      const wasTrial = suspect.trial === line;
      if (wasTrial) suspect.trial = undefined;
      if (succeeded) suspect.lines.delete(line);
      if (succeeded && !overlap(devices, suspect.devices)) suspect.isToBlame = true;
      // So that a sweep with many bad lines runs only a few of them twice.
      else if (wasTrial) suspect.patience = 2 * suspect.strikes;
      else suspect.strikes--;
    }
    return earlier.length > 0;
  }

  #strike(line: Line, devices: readonly string[], nowMs: number): void {
    const suspect = this.#suspects.get(devices.join()) ?? {
      devices,
      lines: new Set<Line>(),
      strikes: 0,
      patience: FIRST_PATIENCE,
      pausedUntilMs: 0,
      isToBlame: false,
    };
    this.#suspects.set(devices.join(), suspect);
    suspect.lines.add(line);
    suspect.strikes++;
    const pauseMs = PAUSE_MS.first * 2 ** (suspect.strikes - suspect.patience);
    suspect.pausedUntilMs = nowMs + Math.min(pauseMs, PAUSE_MS.longest);
  }
}
