import { expect } from "vitest";
import { type CheckResult, type DiagnoseOptions, type Diagnosis, diagnose } from "../../src/index.js";
import { simulate, type TestHost } from "./host.js";
import { Venv } from "./venv.js";

/** These describe the machine that the tests run on, so the tests that are about them ask for them. */
export const OF_THE_REAL_MACHINE = ["host.memlock", "host.open-files", "storage.space"];

/** A simulated host with a virtual environment, both of which a test can break. */
export class Patient {
  readonly host: TestHost;
  readonly venv: Venv;
  env: Record<string, string | undefined> = {};

  constructor(profile: string) {
    this.host = simulate(profile);
    this.venv = new Venv(`${this.host.root}/home/venv`);
  }

  diagnose(options: DiagnoseOptions = {}): Promise<Diagnosis> {
    const env = { ...this.host.env, ...this.env };
    return diagnose({
      python: this.venv.python,
      env,
      skip: options.only ? undefined : OF_THE_REAL_MACHINE,
      ...options,
    });
  }

  async expectHealthy(options?: DiagnoseOptions): Promise<Diagnosis> {
    const diagnosis = await this.diagnose(options);
    expect(alarmsOf(diagnosis)).toEqual([]);
    expect(diagnosis.verdicts.filter(({ outcome }) => outcome !== "runs")).toEqual([]);
    return diagnosis;
  }

  /** Asserts that this is the one alarm. */
  async expectAlarm(alarm: Alarm, options?: DiagnoseOptions): Promise<Diagnosis> {
    const diagnosis = await this.diagnose(options);
    expect(alarmsOf(diagnosis)).toMatchObject([matching(alarm)]);
    expect(diagnosis.ok).toBe(alarm[0] !== "fail");
    return diagnosis;
  }
}

export type Alarm = [status: "warn" | "fail", id: string, summary: RegExp, fix: RegExp];

export function matching([status, id, summary, fix]: Alarm) {
  return { status, id, summary: expect.stringMatching(summary), fix: expect.stringMatching(fix) };
}

export function alarmsOf({ checks }: Diagnosis): CheckResult[] {
  return checks.filter(({ status }) => status === "warn" || status === "fail");
}

export function outcomesOf({ verdicts }: Diagnosis): Record<string, string> {
  return Object.fromEntries(verdicts.map(({ framework, outcome }) => [framework, outcome]));
}

/** A healthy TPU host with JAX. */
export function withJax(profile = "v6e-4"): Patient {
  const patient = new Patient(profile);
  patient.venv.addJax().addLibtpu();
  return patient;
}
