import { rmSync } from "node:fs";
import { describe, expect, test } from "vitest";
import type { CdiSpec } from "../../src/export/container/cdi.js";
import type { DeviceList, Diagnosis } from "../../src/index.js";
import { bubblewrap, testWith } from "../support/abilities.js";
import { addGpus, NVML_STAND_IN, uuidOf } from "../support/extra-devices.js";
import { expectRefusal, simulate, type TestHost } from "../support/host.js";

// What a scheduler has granted through a runtime's variables is all that may be leased.

function gpuHost(): TestHost {
  const host = simulate("cpu");
  addGpus(host, 4);
  Object.assign(host.env, NVML_STAND_IN);
  return host;
}

const SHOW = 'sh -c "echo \\$CHIPMUX_DEVICES=\\$CUDA_VISIBLE_DEVICES"';
const inPool = ({ devices }: DeviceList) => devices.flatMap(({ id, outsidePool }) => (outsidePool ? [] : id));

async function linesOf(host: TestHost, script: string, env: Record<string, string> = {}): Promise<string[]> {
  const outcome = await host.spawn(["sh", "-ec", script], { env }).finish();
  expect(outcome, outcome.stderr).toMatchObject({ code: 0 });
  return outcome.stdout.trim().split("\n");
}

describe("GPUs", () => {
  const SLURM = { CUDA_VISIBLE_DEVICES: "2,3", SLURM_JOB_ID: "7" };

  test("only the granted ones are leased or handed to a container, and the job gets their numbers", async () => {
    const host = gpuHost();
    const as = { env: SLURM };
    expect(await host.jobEnv("--chips all", as)).toMatchObject({
      CHIPMUX_DEVICES: "cuda:2,cuda:3",
      CUDA_VISIBLE_DEVICES: "2,3",
      CUDA_DEVICE_ORDER: "PCI_BUS_ID",
    });
    expectRefusal(await host.chipmux("run --devices cuda:0", ["true"], as), 2, /cuda:0 .* CUDA_VISIBLE_DEVICES/);
    expectRefusal(await host.chipmux("container-args --devices cuda:0", [], as), 2, /CUDA_VISIBLE_DEVICES/);
    expectRefusal(
      await host.chipmux("run", ["true"], { env: { CUDA_VISIBLE_DEVICES: "" } }),
      2,
      /CUDA_VISIBLE_DEVICES/,
    );
  });

  test("where others' GPUs are out of reach, numbers start again, and the doctor finds no fault", async () => {
    const host = gpuHost();
    for (const minor of [3, 2]) rmSync(`${host.root}/dev/nvidia${minor}`);
    const as = { env: { CUDA_VISIBLE_DEVICES: "1" } };
    expect(await host.jobEnv("", as)).toMatchObject({ CHIPMUX_DEVICES: "cuda:3", CUDA_VISIBLE_DEVICES: "1" });
    const { checks } = await host.json<Diagnosis>("doctor --skip storage --python /nowhere", as);
    const statuses = Object.fromEntries(checks.map(({ id, status }) => [id, status]));
    expect(statuses).toMatchObject({ "cuda.driver": "pass", "cuda.nodes": "pass", "env.cuda-selection": "pass" });
  });

  test("a number that may mean another GPU is refused, with advice that works", async () => {
    const host = gpuHost();
    const env = { ...SLURM, STAND_IN_NVML_MIXED: "1" };
    expectRefusal(await host.chipmux("run", ["true"], { env }), 2, /export CUDA_DEVICE_ORDER=PCI_BUS_ID/);
    expect(await linesOf(host, `CUDA_DEVICE_ORDER=PCI_BUS_ID chipmux run -- ${SHOW}`, env)).toEqual(["cuda:2=2"]);
  });

  test("beside a GPU that has failed, the job gets UUIDs", async () => {
    expect(await linesOf(gpuHost(), `chipmux run -- ${SHOW}`, { STAND_IN_NVML_LOST: "1" })).toEqual([
      `cuda:1=${uuidOf(1)}`,
    ]);
  });

  test("a job lists the scheduler's pool, and may narrow its own lease for a nested run", async () => {
    const host = gpuHost();
    const { stdout } = await host.chipmux("run", ["chipmux", "ls", "--json"], { env: SLURM });
    expect(inPool(JSON.parse(stdout))).toEqual(["cuda:2", "cuda:3"]);
    const script = `chipmux run --chips 2 -- env CUDA_VISIBLE_DEVICES=3 chipmux run -- ${SHOW}`;
    expect(await linesOf(host, script, SLURM)).toEqual(["cuda:3=3"]);
  });

  test("an ended hold's variables neither narrow nor widen the grant", async () => {
    const script = `eval "$(chipmux hold --devices cuda:3)"; chipmux release $CHIPMUX_LEASE >/dev/null
      chipmux run --chips all -- ${SHOW}
      SLURM_JOB_ID=8 chipmux run --chips all -- ${SHOW}
      unset CUDA_VISIBLE_DEVICES; chipmux run --chips all -- ${SHOW}`;
    expect(await linesOf(gpuHost(), script, SLURM)).toEqual(["cuda:2,cuda:3=2,3", "cuda:3=3", "cuda:2,cuda:3=2,3"]);
  });

  testWith(bubblewrap).each(["--chips 2 --isolate", "--chips 2 -- chipmux run --kind cpu --isolate"])(
    "under run %s, numbers count from 0, in a nested run too",
    async (flags) => {
      const host = gpuHost();
      const job = host.write("job", `echo $CUDA_VISIBLE_DEVICES; chipmux run --devices cuda:3 -- ${SHOW}`);
      expect(await linesOf(host, `chipmux run ${flags} -- sh ${job}`, SLURM)).toEqual(["0,1", "cuda:3=1"]);
    },
  );

  test("a container gets numbers only if it is known to have no other GPU", async () => {
    const host = gpuHost();
    host.tree.node("/dev/nvidia-uvm");
    const docker = host.write("docker", '#!/bin/sh\n[ "$1" != run ] || printf "%s\\n" "$@"\n', 0o755);
    const argumentsWith = (options: string) =>
      linesOf(host, `chipmux container -- ${docker} run ${options} image`, SLURM);
    const byUuid = (name: string) => `${name}_VISIBLE_DEVICES=${uuidOf(2)}`;
    expect(await argumentsWith("--runtime nvidia")).toEqual(
      expect.arrayContaining(["--env=CUDA_VISIBLE_DEVICES=0", `--env=${byUuid("NVIDIA")}`]),
    );
    expect(await argumentsWith("--gpus all")).toContain(`--env=${byUuid("CUDA")}`);
    // A spec describes the whole host, whoever writes it.
    const { devices } = await host.json<CdiSpec>("cdi", { env: { CUDA_VISIBLE_DEVICES: "0" } });
    expect(devices.find(({ name }) => name === "set-2")?.containerEdits.env).toContain(byUuid("CUDA"));
  });
});

describe("Vector Engines", () => {
  test("a scheduler's list and half are kept to, and a profile's default card is no grant", async () => {
    const host = simulate("ve");
    const env = { _VENODELIST: "2 3", VEDA_VISIBLE_DEVICES: "2,3", _VENUMALIST: "1", VE_NODE_NUMBER: "2" };
    expect(await host.jobEnv("--chips all", { env })).toMatchObject({ CHIPMUX_DEVICES: "ve:2,ve:3", _VENUMALIST: "1" });
    const unscheduled = await host.jobEnv("--chips all", { env: { VE_NODE_NUMBER: "0", _VENUMALIST: "1" } });
    expect(unscheduled._VENODELIST).toBe("0 1 2 3");
    expect(unscheduled).not.toHaveProperty("_VENUMALIST");
  });
});

test.each([
  ["ve", "_VENODELIST", "1 3", ["ve:1", "ve:3"]],
  ["aries", "QBRUNTIME_VISIBLE_DEVICES", "3,1", ["mblt:1", "mblt:3"]],
])("on %s, %s=%s is the pool, after a lease too", async (profile, name, value, ids) => {
  const host = simulate(profile);
  const left = await host.jobEnv("", { env: { [name]: value } });
  expect(ids).toContain(left.CHIPMUX_DEVICES);
  expect(inPool(await host.ls({ env: left }))).toEqual(ids);
});

testWith(bubblewrap)("an NPU is renumbered under the isolation of a lease of another kind", async () => {
  const inner =
    "cd $CHIPMUX_ROOT/dev; echo aries*; chipmux run --kind mblt printenv CHIPMUX_DEVICES QBRUNTIME_VISIBLE_DEVICES";
  const script = `chipmux run --devices mblt:2 -- chipmux run --kind cpu --isolate -- sh -c '${inner}'`;
  expect(await linesOf(simulate("aries"), script)).toEqual(["aries0", "mblt:2", "0"]);
});
