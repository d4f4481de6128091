import { execFileSync } from "node:child_process";
import { appendFileSync, readFileSync, truncateSync } from "node:fs";
import { gzipSync } from "node:zlib";
import { describe, expect, test } from "vitest";
import { subjectChecks } from "../../src/doctor/checks/subject.js";
import { storageChecks } from "../../src/doctor/storage/index.js";
import { takeSurvey } from "../../src/doctor/survey.js";
import { Machine } from "../../src/host/machine.js";
import type { Diagnosis } from "../../src/index.js";
import { OF_THE_REAL_MACHINE, type Patient, withJax } from "../support/doctor.js";
import { expectRefusal, simulate } from "../support/host.js";

const IN_USE = "The TPU is already in use by process with pid 4242\n";

const start = ({ host, venv }: Patient, args = "", env = {}) =>
  host.start(`doctor --python ${venv.folder} --skip ${OF_THE_REAL_MACHINE} ${args}`, [], { env });

test("a healthy host gets a short all-clear, and nothing on it changes", async () => {
  const patient = withJax();
  const files = () => execFileSync("find", [patient.host.root, "-printf", "%p %s %T@ %m\n"], { encoding: "utf8" });
  const before = files();
  const { code, stdout } = await start(patient).finish();
  expect(stdout).toMatch(/^4 × TPU v6e; Python .*\nJAX 0.10.2 will use the TPU.\nAll clear: \d+ checks passed.\n$/m);
  expect([code, files()]).toEqual([0, before]);
});

test("a failure has its fix, its verdict and exit code 1", async () => {
  const { code, stdout } = await start(withJax(), "", { JAX_PLATFORMS: "cpu" }).finish();
  expect(stdout).toMatch(/FAIL {2}env.jax-platforms: .*\n +fix: unset JAX_PLATFORMS\n/);
  expect(stdout).toContain("JAX 0.10.2 will run on the CPU, not the TPU: see env.jax-platforms.");
  expect(code).toBe(1);
});

test("--only and --skip take ids and their beginnings, as people type them", async () => {
  const { host, venv } = withJax();
  const args = ["doctor", "--json", "--python", venv.python, "--only", "JAX.*, tpu.lock", "--skip", "jax.copies"];
  const { checks }: Diagnosis = JSON.parse((await host.chipmux(args)).stdout);
  expect(checks.map(({ id }) => id)).toEqual(["tpu.lock", "jax.requirements", "jax.libraries", "jax.libtpu"]);
});

test.each([
  ["--only tpu.lok", /no check "tpu.lok".*tpu\.lock/s],
  ["job.log", /use --explain FILE/],
  ["--timeout 1m", /is for --probe/],
  ["--probe --timeout soon", /timeout/],
])("doctor %s is refused", async (args, message) => {
  expectRefusal(await start(withJax(), args).finish(), 2, message);
});

describe("--explain", () => {
  test("reads its standard input, and keeps a log's control characters off the terminal", async () => {
    const doctor = start(withJax(), "--explain");
    doctor.type(`\x07\b${IN_USE}`);
    const { code, stdout } = await doctor.finish();
    expect(stdout).toMatch(/FAIL {2}tpu.log.in-use: Process 4242.*\n +log: .*The TPU is already in use/);
    expect([code, stdout.includes("\x07"), stdout.includes("\b")]).toEqual([1, false, false]);
  });

  test("reads both ends of a 1 GiB file, and says so", async () => {
    const patient = withJax();
    const path = patient.host.write("job.log", `Transparent hugepages are not enabled\n${"step\n".repeat(1000)}`);
    truncateSync(path, 2 ** 30);
    appendFileSync(path, IN_USE);
    const { stdout, stderr } = await start(patient, "--explain job.log").finish();
    expect(stdout).toMatch(/tpu.log.in-use.*tpu.log.huge-pages/s);
    expect(stderr).toMatch(/only its first and last 8 MiB/);
  });

  test("reads a short log that was rotated while the job had it open", async () => {
    const patient = withJax();
    patient.host.write("job.log", "\0".repeat(100_000) + IN_USE);
    expect((await start(patient, "--explain job.log").finish()).stdout).toMatch(/tpu.log.in-use/);
  });

  test("refuses what is no log", async () => {
    const patient = withJax();
    patient.host.write("job.log.gz", gzipSync(readFileSync("README.md")));
    expectRefusal(await start(patient, "--explain job.log.gz").finish(), 1, /is binary.*zcat/s);
    expectRefusal(await start(patient, "--explain /dev/zero").finish(), 1, /is binary/);
    expectRefusal(await start(patient, "--explain absent.log").finish(), 1, /cannot read absent.log \(ENOENT\)/);
    expectRefusal(await start(patient, "--explain .").finish(), 1, /EISDIR/);
  });
});

test("the manual lists every id", async () => {
  const survey = await takeSurvey(new Machine(withJax().host.env), {});
  const ids = [
    ...storageChecks(survey),
    ...survey.subjects.flatMap((subject) => [...subjectChecks(survey, subject, 1), ...subject.checkup.symptoms]),
  ].map(({ id }) => id);
  const manual = readFileSync("docs/reference/doctor.md", "utf8");
  // The checks that every kind or every framework has stand once, under a placeholder.
  const names = (id: string) => [id, id.replace(/^\w+\./, "KIND."), id.replace(/^.*\./, "FRAMEWORK.")];
  expect(ids.filter((id) => !names(id).some((name) => manual.includes(`\`${name}\``)))).toEqual([]);
});

test("--only does not hide a missing interpreter from the checks that need one", async () => {
  const host = simulate("v6e-4");
  const only = (ids: string) => host.json(`doctor --python /nowhere --only ${ids}`);
  expect(await only("jax")).toMatchObject({ ok: false, checks: [{ id: "env.python" }] });
  expect(await only("host.devices")).toMatchObject({ ok: true });
});
