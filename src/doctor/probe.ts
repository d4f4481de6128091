import * as v from "valibot";
import { formatDuration } from "../common/duration.js";
import { ChipmuxError } from "../common/errors.js";
import { shellJoin } from "../common/text.js";
import { type RunResult, run } from "../job/run.js";
import { BUILT_IN_CHECKUPS, FALLBACK_KIND } from "../vendors/built-in-checkups.js";
import { type Finding, type Framework, fail, fallsBack, pass, warn } from "../vendors/checkup.js";
import { findSymptoms, lastError } from "./explain.js";
import { probeCommand, readReport } from "./python/scripts.js";
import type { BoundCheck, Results } from "./run-checks.js";
import type { Subject, Survey } from "./survey.js";

/** The sum of the squares of 1 to 4. */
const EXPECTED_VALUE = 30;
const GRACE_MS = 2000;
/** For the lease, and for the process tree to end. */
const MARGIN_MS = 30_000;

const reportSchema = v.object({
  platform: v.string(),
  value: v.optional(v.number()),
  planes: v.optional(v.array(v.string())),
});

interface Probe {
  survey: Survey;
  framework: Framework;
  kind: string;
  timeoutMs: number;
}

/** A framework whose environment asks for the CPU is probed there, since that is where a job would run. */
export function probeChecks(survey: Survey, { vendor, checkup }: Subject, timeoutMs: number): BoundCheck[] {
  return checkup.frameworks.map((framework): BoundCheck => {
    const onCpu = BUILT_IN_CHECKUPS.get(FALLBACK_KIND)?.frameworks.find(({ id }) => id === framework.id);
    const target =
      onCpu && framework.asksForCpu?.(survey.machine.env)
        ? { kind: FALLBACK_KIND, framework: onCpu }
        : { kind: vendor.kind, framework };
    return {
      id: `${framework.id}.probe`,
      frameworks: [framework.id],
      after: [`${target.kind}.driver`, `${target.kind}.nodes`, `${framework.id}.libraries`],
      timeoutMs: timeoutMs + MARGIN_MS,
      run: (earlier) => runProbe({ survey, timeoutMs, ...target }, earlier),
    };
  });
}

async function runProbe(probe: Probe, earlier: Results): Promise<Finding | undefined> {
  const { survey, framework, kind, timeoutMs } = probe;
  const { machine, interpreter } = survey;
  if (!interpreter.python) return undefined;
  const command = probeCommand(interpreter.python.path, "compute", framework.probe.function);
  try {
    const job = await run(command, {
      kind,
      env: { ...machine.env, ...framework.probe.env },
      wait: false,
      timeout: timeoutMs,
      grace: GRACE_MS,
      linger: false,
      capture: true,
      note: "doctor --probe",
      onWarning: (message) => machine.warn(message),
    });
    return judgeReport(framework, job) ?? judgeFailure(probe, job, command, earlier);
  } catch (error) {
    if (!(error instanceof ChipmuxError)) throw error;
    const fix = error.code === "DEVICES_BUSY" ? "Wait your turn: chipmux run -- chipmux doctor --probe" : error.fix;
    return warn(`${framework.name} was not probed: ${error.message}`, fix);
  }
}

/** Undefined if the probe did not get as far as a clean exit. */
function judgeReport({ name, probe }: Framework, { exitCode, stdout = "", devices }: RunResult): Finding | undefined {
  const report = exitCode === 0 ? readReport(reportSchema, stdout) : undefined;
  if (!report) return undefined;
  const { platform, value, planes = [] } = report;
  if (platform !== probe.platform) {
    const fix = "Fix the other checks, and look for start-up code that chooses a platform.";
    return fallsBack(`${name} computed on platform ${platform}, though it had leased ${devices}`, fix);
  }
  if (value === undefined)
    return pass(`${name} opened ${devices}. To compute too, it needs a model: chipmux infer MODEL`);
  if (value !== EXPECTED_VALUE) {
    const fix = "Try another device, and report this one to its provider.";
    return fail(`${name} computed ${value} instead of ${EXPECTED_VALUE} on ${devices}`, fix);
  }
  const ran = `${name} computed on platform ${platform}, under a lease of ${devices}`;
  const { profilePlane } = probe;
  if (profilePlane === undefined) return pass(ran);
  const plane = planes.find((candidate) => candidate.startsWith(profilePlane));
  if (plane) return pass(`${ran}; its profile has the operations on ${plane}`);
  const fix = "Install the runtime that the framework pins, since another's profiler may not fit.";
  return warn(`${ran}, but its profile has no operation on ${profilePlane}`, fix);
}

function judgeFailure(
  { survey, framework, kind, timeoutMs }: Probe,
  job: RunResult,
  command: string[],
  earlier: Results,
): Finding {
  const output = `${job.stdout}\n${job.stderr}`;
  const ending = job.signal ? `crashed with ${job.signal}` : `failed with exit code ${job.exitCode}`;
  const what = `${framework.name} ${job.timedOut ? `hung for ${formatDuration(timeoutMs)}` : ending} on ${job.devices}`;
  const known = findSymptoms(output, survey, earlier).find(({ status }) => status === "fail");
  return {
    status: "fail",
    summary: known ? `${what}. ${known.summary}` : what,
    fix: known?.fix ?? `See all its output: chipmux run --kind ${kind} -- ${shellJoin(command)}`,
    evidence: known?.evidence ?? lastError(output),
  };
}
