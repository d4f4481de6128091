import { expect, test } from "vitest";
import type { Diagnosis } from "../../src/index.js";
import { alarmsOf, OF_THE_REAL_MACHINE, outcomesOf } from "../support/doctor.js";
import { installation } from "../support/host.js";
import { jsonLines, peer, words } from "./peers.js";

/** For a script: a diagnosis of a peer's interpreter, on one line. */
const doctor = (name: string, flags = "") =>
  `chipmux doctor --json --python ${peer(name)} --skip ${OF_THE_REAL_MACHINE},tpu.huge-pages ${flags} | tr -d '\\n'; echo`;

/** For a script: prints the platform that JAX has chosen. */
const jax = () => words(peer("jax"), "-c", "import jax, json; print(json.dumps([jax.default_backend()]))");

test("a real JAX with no libtpu falls back to the CPU, as foretold, and its warning is explained", async () => {
  const script = [doctor("jax"), `${jax()} 2>/tmp/job.log`, doctor("jax", "--explain /tmp/job.log")].join("\n");
  const { documents, stderr } = await jsonLines("v6e-8", script);
  const [before, backend, explained] = documents as [Diagnosis, string[], Diagnosis];
  expect(backend, stderr).toEqual(["cpu"]);
  expect(outcomesOf(before)).toEqual({ jax: "falls-back" });
  expect(alarmsOf(before)).toMatchObject([{ id: "jax.libtpu", fix: expect.stringContaining("jax[tpu]") }]);
  expect(alarmsOf(explained)).toContainEqual(
    expect.objectContaining({
      id: "jax.log.fell-back",
      cause: "jax.libtpu",
      evidence: expect.stringContaining("A Google TPU may be present"),
    }),
  );
});

test("a real JAX falls back to the CPU when libtpu will not start, but fails under a lease", async () => {
  const env = { TPU_LIBRARY_PATH: `${installation}/libtpu.so`, PLUGIN_ON_START: "false", JAX_PLATFORMS: "" };
  const { documents, stderr } = await jsonLines("v6e-8", `${jax()}; chipmux run --chips 4 -- ${jax()}`, { env });
  expect(documents).toEqual([["cpu"]]);
  expect(stderr).toMatch(/Unable to initialize backend 'tpu'.*no hardware is found/);
});

test.each([
  { name: "jax", program: "import jax; jax.devices()", id: "tpu.log.not-started", cause: "jax.libtpu" },
  {
    name: "torch-xla",
    program: "import torch_xla; torch_xla.device()",
    id: "tpu.log.no-libtpu",
    cause: "torch.xla.libtpu",
  },
  {
    name: "torch-tpu",
    program: "import torch; torch.ones(2, device='tpu')",
    id: "tpu.log.no-libtpu",
    cause: "torch.tpu.libtpu",
  },
])(
  "under a lease, a real $name with no libtpu fails, and its error is explained",
  async ({ name, program, ...finding }) => {
    const job = `chipmux run -- ${words(peer(name), "-c", program)} >/tmp/job.log 2>&1`;
    const { documents } = await jsonLines("v6e-8", `${job}; echo "[$?]"; ${doctor(name, "--explain /tmp/job.log")}`);
    const [exit, explained] = documents as [number[], Diagnosis];
    expect(exit).toEqual([1]);
    expect(alarmsOf(explained)).toContainEqual(expect.objectContaining(finding));
  },
);

test.each([
  ["jax", "cpu", "", "jax.probe"],
  ["jax", "v6e-8", "JAX_PLATFORMS=cpu", "jax.probe"],
  ["torch", "cpu", "", "torch.cpu.probe"],
])("the probe of a real %s passes on a %s host where the CPU is asked for", async (name, profile, variable, id) => {
  const { documents, stderr } = await jsonLines(profile, `${variable} ${doctor(name, "--probe")}`);
  const { checks } = documents[0] as Diagnosis;
  expect(
    checks.find((check) => check.id === id),
    stderr,
  ).toMatchObject({ status: "pass", summary: expect.stringContaining("computed on platform cpu") });
  if (profile === "cpu") expect(alarmsOf(documents[0])).toEqual([]);
});

test("a probe that asks for the TPU fails, instead of falling back", async () => {
  const { documents } = await jsonLines("v6e-8", doctor("jax", "--probe"));
  const { checks, ok } = documents[0] as Diagnosis;
  expect([ok, checks.find(({ id }) => id === "jax.probe")?.status]).toEqual([false, "fail"]);
});
