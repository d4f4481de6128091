import { readdirSync, readFileSync, rmSync, statSync } from "node:fs";
import { expect, test } from "vitest";
import { mountArgument } from "../../src/export/container/arguments.js";
import type { CdiSpec } from "../../src/export/container/cdi.js";
import { containerNeeds } from "../../src/export/container/needs.js";
import { Machine } from "../../src/host/machine.js";
import { parseContainerCommand } from "../../src/job/container-command.js";
import { expectRefusal, simulate } from "../support/host.js";

test("the arguments survive a shell, and bring nothing of the caller's", async () => {
  const host = simulate("mixed");
  const env = { PYTHONPATH: "/home/mine", MASTER_PORT: "1", TPU_LOG_DIR: host.root };
  const needs = await host.json("container-args --devices TPU:0,1,ve:0,1", { env });
  const script = `eval "printf '%s\\n' $(chipmux container-args --devices TPU:0,1,ve:0,1)"`;
  const { stdout } = await host.spawn(["sh", "-c", script], { env }).finish();
  expect(stdout.trimEnd().split("\n")).toEqual(needs.arguments);
  expect(needs.arguments).toEqual(
    expect.arrayContaining(["--env=_VENODELIST=0 1", "--ulimit=memlock=-1:-1", "--network=host"]),
  );
  expect(needs.env).toMatchObject({ MASTER_PORT: "20000", TPU_LOG_DIR: "/tmp/tpu_logs" });
  expect(needs.mounts).toContainEqual({
    hostPath: needs.env.PYTHONPATH,
    containerPath: needs.env.PYTHONPATH,
    readOnly: true,
  });
});

test("with no devices named, they are for the enclosing leases of every kind", async () => {
  const host = simulate("v6e-8");
  const inner = ["chipmux", "run", "--kind=cpu", "--", "chipmux", "container-args", "--json"];
  const { devices, env, cpus } = JSON.parse((await host.chipmux("run --devices tpu:5", inner)).stdout);
  expect(devices).toEqual(["tpu:5", expect.stringMatching(/^cpu:/)]);
  expect(env).toMatchObject({ TPU_VISIBLE_CHIPS: "0", JAX_PLATFORMS: "tpu,cpu", OMP_NUM_THREADS: "1" });
  expect(cpus.length).toBeGreaterThan(0);
});

test("an empty, unusable or misshapen set is refused, and nothing is printed", async () => {
  const host = simulate("v6e-8");
  rmSync(host.root + (await host.ls()).devices[7]?.nodes[0]);
  const refusals: [string[], RegExp][] = [
    [[], /no devices to hand over/],
    [["--devices", " "], /list of devices is empty/],
    [["--devices", "tpu:0,3"], /cannot work together/],
    [["--devices", "tpu:7"], /tpu:7 is unusable/],
  ];
  for (const [args, message] of refusals) {
    const outcome = await host.chipmux(["container-args", ...args]);
    expectRefusal(outcome, 2, message);
    expect(outcome.stdout).toBe("");
  }
});

test("devices whose nodes are missing, as in a container, can still be described", async () => {
  const host = simulate("v6e-4");
  rmSync(`${host.root}/dev/vfio`, { recursive: true });
  const { nodes, env } = await containerNeeds(new Machine(host.env), ["tpu:0", "tpu:1"]);
  expect(nodes).toHaveLength(3);
  expect(env.TPU_VISIBLE_CHIPS).toBe("0,1");
});

test("a path with a comma or a quote stays one field", () => {
  expect(mountArgument({ hostPath: '/a,"b', containerPath: "/c:d", readOnly: true })).toBe(
    '--mount=type=bind,"source=/a,""b",target=/c:d,readonly',
  );
});

test("a CDI device that may be combined sets no variable, and sets are valid shapes", async () => {
  const spec = await simulate("v6e-4").json<CdiSpec>("cdi");
  const withVariables = spec.devices.filter(({ containerEdits }) => containerEdits.env).map(({ name }) => name);
  expect(spec.kind).toBe("chipmux.dev/tpu");
  expect(spec.devices.slice(0, 4).map(({ name }) => name)).toEqual(["0", "1", "2", "3"]);
  expect(withVariables.join(" ")).toBe("set-0 set-1 set-2 set-3 set-0_1 set-2_3 set-0_1_2_3 all");
});

test("specs replace only our own files", async () => {
  const host = simulate("mixed");
  const vendors = host.write("cdi/mobilint.json", '{"kind": "mobilint.com/npu"}');
  const { files } = await host.json("cdi --output cdi");
  const before = statSync(files[0]).ino;
  await host.chipmux("cdi --output cdi --kind tpu");
  expect(statSync(files[0]).ino).not.toBe(before);
  expect(readdirSync(`${host.root}/home/cdi`)).toEqual([
    ...["mblt", "tpu", "ve"].map((kind) => `chipmux.dev-${kind}.json`),
    "mobilint.json",
  ]);
  expect(readFileSync(vendors, "utf8")).toContain("mobilint.com");

  await simulate("v6e-4").chipmux(`cdi --output ${host.root}/home/cdi`);
  expect(readdirSync(`${host.root}/home/cdi`)).toEqual(["chipmux.dev-tpu.json", "mobilint.json"]);

  host.write("cdi/old.yaml", "cdiVersion: 0.5.0\nkind: chipmux.dev/ve\n");
  expectRefusal(await host.chipmux("cdi --output cdi"), 1, /old.yaml already defines chipmux.dev\/ve/);
  expectRefusal(await host.chipmux("cdi"), 2, /several kinds/);
  expectRefusal(await simulate("cpu").chipmux("cdi --output cdi"), 2, /no usable accelerator/);
});

test("the engine's options are told from the program's", () => {
  const parse = (text: string) => parseContainerCommand(text.split(" "));
  const { engine, options } = parse(
    "docker -H x container run -itv /a:/b --rm --net host -eA=1 --name=n img --network resnet",
  );
  expect(engine).toEqual(["docker", "-H", "x"]);
  expect(Object.fromEntries(options)).toEqual({ rm: "true", net: "host", name: "n" });
  expect(parse("podman run img --restart always").options.size).toBe(0);
  expect(() => parse("podman run -d --restart always img")).toThrow(/--restart/);
  expect(() => parse("python train.py")).toThrow(/docker run/);
});

test("an engine that does not answer is reported before the wait in line", async () => {
  const host = simulate("v6e-1");
  await host.occupy("");
  const docker = host.write("docker", "#!/bin/sh\necho Cannot connect to the daemon >&2; exit 1\n", 0o755);
  expectRefusal(await host.chipmux("container", [docker, "run", "image"]), 1, /Cannot connect to the daemon/);
  expectRefusal(await host.chipmux("container", ["/nowhere/podman", "run", "image"]), 127, /not found/);
  for (const line of ["uv run train.py", "podman exec web npm run test", "docker compose run web"])
    expectRefusal(await host.chipmux("container", line.split(" ")), 2, /must be a `docker run`/);
});
