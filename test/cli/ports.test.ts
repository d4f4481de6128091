import { describe, expect, test } from "vitest";
import { range } from "../../src/common/collections.js";
import { portsOf } from "../../src/lease/ports.js";
import { rankVariables } from "../../src/slice/rank-variables.js";
import { shapeOf } from "../../src/slice/shape.js";
import { BUILT_IN_VENDORS } from "../../src/vendors/built-in.js";
import type { Vendor } from "../../src/vendors/vendor.js";
import { addFpgas, FPGA_PLUGIN } from "../support/extra-devices.js";
import { simulate, type TestHost } from "../support/host.js";
import { parseVariables } from "../support/process.js";

// test/interop/frameworks.test.ts has real JAX and torchrun on these ports.

type Variables = Record<string, string | undefined>;

const portsIn = (env: Variables) => [env.MASTER_PORT, env.PET_MASTER_PORT, env.JAX_COORDINATOR_PORT];
const NONE = [undefined, undefined, undefined];

function expectApart(envs: Variables[]): void {
  const own = envs.flatMap(({ MASTER_PORT, JAX_COORDINATOR_PORT }) => [MASTER_PORT, JAX_COORDINATOR_PORT]);
  for (const port of own) expect(port).toMatch(/^2\d{4}$/);
  expect(new Set(own).size).toBe(own.length);
  for (const env of envs) expect(env.PET_MASTER_PORT).toBe(env.MASTER_PORT);
}

/** The environment of each of some leases, each of which is inside the one before. */
async function nested(host: TestHost, flags: string[], env: Variables = {}): Promise<Variables[]> {
  const command = flags.flatMap((own) => `chipmux run ${own} -- sh show`.split(" "));
  host.write("show", 'env; echo ---; exec "$@"');
  const { code, stdout, stderr } = await host.spawn(command, { env }).finish();
  expect(code, stderr).toBe(0);
  return stdout.split("---\n").slice(0, -1).map(parseVariables);
}

test("no two devices share a port, at any depth, and none has a framework's default or one of the kernel's", () => {
  // The first two of these hash alike.
  const plugins = ["fpga", "fpgq", "ipu"].map((kind) => ({ kind }) as Vendor);
  const known = [...BUILT_IN_VENDORS, ...plugins];
  const ports = known.flatMap((vendor) =>
    range(vendor.onRequest ? 512 : 32).flatMap((index) =>
      range(4).flatMap((level) => Object.values(portsOf(known, vendor, index, level))),
    ),
  );
  expect(new Set(ports).size).toBe(ports.length);
  expect(ports.filter((port) => port < 20_000 || port >= 29_400)).toEqual([]);
  const ipu = plugins[2] as Vendor;
  expect(portsOf([...BUILT_IN_VENDORS, ipu], ipu, 0, 0)).toEqual(portsOf(known, ipu, 0, 0));
});

test("leases of every kind have ports of their own, whole hosts too", async () => {
  const host = simulate("mixed");
  addFpgas(host, 2);
  host.env.CHIPMUX_PLUGINS = FPGA_PLUGIN;
  const leases = [
    "--kind tpu --chips all",
    "--kind cpu",
    ...["ve:0", "ve:1", "mblt:0", "fpga:0"].map((id) => `--devices ${id}`),
  ];
  expectApart(await Promise.all(leases.map((flags) => host.jobEnv(flags))));
});

test("a nested lease has its own, although it starts at its parent's device", async () => {
  expectApart(await nested(simulate("v6e-8"), ["--chips 4", "--kind cpu", "--kind tpu --chips 2", "--devices tpu:0"]));
});

test("the user's own port wins, from outside a lease or inside, and torchrun follows it", async () => {
  const host = simulate("ve");
  const own = { MASTER_PORT: "1234", JAX_COORDINATOR_PORT: "1235" };
  for (const env of await nested(host, ["--chips 2", "--chips 1"], own))
    expect(portsIn(env)).toEqual(["1234", "1234", "1235"]);
  const { stdout } = await host.chipmux("run", ["env", "PET_MASTER_PORT=7", "chipmux", "run", "env"]);
  expect(portsIn(parseVariables(stdout))).toEqual(["7", "7", expect.stringMatching(/^2\d{4}$/)]);
});

describe("a job with peers keeps the ports that they expect", () => {
  test.each<[string, Variables]>([
    ["torchrun --nnodes 2 train.py", {}],
    ["torchrun --nnodes=1:4 train.py", {}],
    ["mpirun -np 2 -H a,b python train.py", {}],
    ["./train.sh", { MASTER_ADDR: "node-1" }],
    ["./train.sh", { PET_NNODES: "2" }],
    ["python train.py", { SLURM_STEP_NUM_TASKS: "2" }],
  ])("%s, with %o", async (command, env) => {
    const script = `chipmux run --kind cpu env # ${command}`;
    const { stdout } = await simulate("ve").chipmux("run --devices ve:1", ["sh", "-c", script], { env });
    expect(parseVariables(stdout).CHIPMUX_LEASE_VE).toBeDefined();
    expect(portsIn(parseVariables(stdout))).toEqual(NONE);
  });

  test("but not one that says it has one host", async () => {
    const env = { MASTER_ADDR: "this-host" };
    const { stdout } = await simulate("ve").chipmux("run", ["sh", "-c", "env # torchrun --nnodes=1"], { env });
    expectApart([parseVariables(stdout)]);
  });

  test("ranks that take a lease each, under one lease", async () => {
    const host = simulate("ve");
    const outer = await host.jobEnv("--kind cpu");
    const rank = await host.jobEnv("--devices ve:1", { env: { ...outer, WORLD_SIZE: "2" } });
    expect(portsIn(rank)).toEqual(portsIn(outer));
  });

  test("one that joins its slice, inside a cpu lease or around one", async () => {
    const [cores, joined, inner] = await nested(simulate("slice"), ["--kind cpu", "--join-slice", "--kind cpu"]);
    expectApart([cores as Variables]);
    expect([joined, inner].map((env) => portsIn(env as Variables))).toEqual([NONE, NONE]);
  });

  test("a rank of a slice, unless it sets chips apart", async () => {
    const host = simulate("slice");
    const layout = { shape: shapeOf("v6e-8"), slices: 1, replicas: false, perChip: false };
    const place = { attempt: 0, sliceId: 0, worker: 1, addresses: ["192.0.2.1", "192.0.2.2"], topology: "" };
    const [env] = rankVariables(layout, place, { address: "192.0.2.1", jax: 1, torch: 2 }, [], {});
    for (const flags of ["--kind cpu", "--join-slice"])
      expect(await host.jobEnv(flags, { env })).toMatchObject({
        MASTER_PORT: "2",
        PET_MASTER_PORT: "2",
        PET_NNODES: "2",
      });

    const apart = await Promise.all([0, 1].map((chip) => host.jobEnv(`--devices tpu:${chip}`, { env })));
    expectApart(apart);
    expect(Object.keys(apart[0] as Variables).filter((name) => /MASTER_ADDR|PET_N/.test(name))).toEqual([]);
  });
});

test("a container with no lease and a network of its own is given no port", async () => {
  expect(portsIn((await simulate("ve").json("container-args --devices ve:1")).env)).toEqual(NONE);
});
