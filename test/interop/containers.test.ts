import { chmodSync, chownSync, existsSync } from "node:fs";
import { describe, expect, test } from "vitest";
import { CHIPMUX, installation, simulate, type TestHost } from "../support/host.js";
import { type Outcome, parseVariables } from "../support/process.js";
import { peer } from "./peers.js";
import { IMAGE, installPodman, KEEP_MEMLOCK, makeRealNodes, NODE_MAJOR } from "./podman.js";

/** Prints each node as `PATH MAJOR MINOR`, in hexadecimal, and then the variables. */
const LOOK = "find /dev -type c | xargs stat -c '%n %t %T'; env";
/** As a container's first process, it would otherwise ignore TERM. */
const SERVE = ["sh", "-c", "trap 'exit 7' TERM; echo serving; while [ ! -e /tmp/end ]; do sleep 0.05; done"];

async function hostWithPodman(profile: string) {
  const host = simulate(profile);
  const hostNames = makeRealNodes(host);
  await installPodman(host);
  /** What `LOOK` has seen: the name inside → the name on the host. */
  const seen = ({ stdout, stderr, code }: Outcome) => {
    expect(code, stderr).toBe(0);
    const lines = [...stdout.matchAll(new RegExp(`^(/dev/\\S+) ${NODE_MAJOR.toString(16)} (\\w+)$`, "gm"))];
    const nodes = lines.map(([, path, minor = ""]) => [path, hostNames[Number.parseInt(minor, 16)]]);
    return { nodes: Object.fromEntries(nodes), env: parseVariables(stdout) };
  };
  return { host, seen };
}

const sh = (host: TestHost, script: string, ...args: string[]) => host.spawn(["sh", "-c", script, ...args]).finish();
const leased = async (host: TestHost) => (await host.queue()).leases.flatMap(({ devices }) => devices);

/** Docker's own client, talking to Podman's service. */
async function installDocker(host: TestHost): Promise<void> {
  const socket = `${host.root}/run/engine.sock`;
  host.spawn(["podman", "system", "service", "--time=0", `unix://${socket}`]);
  await expect.poll(() => existsSync(socket)).toBe(true);
  const docker = `${peer("docker", "bin/docker")} --config ${host.root}/docker --host unix://${socket}`;
  host.tree.file("/run/bin/docker", `#!/bin/sh\nexec ${docker} "$@"\n`, 0o755);
}

test("through our arguments, a container sees its devices as their runtimes need them, and no others", async () => {
  const { host, seen } = await hostWithPodman("mixed");
  const chips = (await host.ls()).devices
    .filter(({ id }) => ["tpu:2", "tpu:3"].includes(id))
    .flatMap(({ nodes }) => nodes);
  const script = `eval "podman run --rm $(chipmux container-args --engine podman --devices tpu:2,3,ve:0,1,mblt:1)" '"$@"'`;
  const look = `${LOOK}; ls "$PYTHONPATH" /var/opt/nec/ve/veos`;
  const outcome = await sh(host, script, "sh", KEEP_MEMLOCK, IMAGE, "sh", "-ec", look);
  const { nodes, env } = seen(outcome);
  expect(nodes).toEqual({
    ...Object.fromEntries([...chips, "/dev/vfio/vfio", "/dev/ve0", "/dev/ve1"].map((node) => [node, node])),
    "/dev/veslot0": "/dev/ve0",
    "/dev/veslot1": "/dev/ve1",
    "/dev/aries0": "/dev/aries1",
  });
  expect(env).toMatchObject({
    TPU_VISIBLE_CHIPS: "0,1",
    _VENODELIST: "0 1",
    QBRUNTIME_VISIBLE_DEVICES: "0",
  });
  expect(JSON.parse(env.CHIPMUX_TPU_LAUNCH as string).torch_xla.ranks).toHaveLength(2);
  expect(outcome.stdout).toContain("sitecustomize.py");

  const created = await sh(host, script.replace("run --rm", "create"), "sh", IMAGE, "true");
  const [{ HostConfig }] = JSON.parse((await sh(host, `podman inspect ${created.stdout}`)).stdout);
  expect(HostConfig).toMatchObject({ Privileged: false, NetworkMode: "host" });
  expect(HostConfig.Ulimits).toContainEqual({ Name: "RLIMIT_MEMLOCK", Soft: -1, Hard: -1 });
});

test("Podman takes our CDI specs", async () => {
  const { host, seen } = await hostWithPodman("mixed");
  const [first, second, third] = (await host.ls()).devices.map(({ nodes: [node] }) => node as string);
  expect(await host.chipmux(`cdi --output ${host.root}/var/run/cdi`)).toMatchObject({ code: 0 });
  const look = async (...names: string[]) => {
    const devices = names.map((name) => `--device=chipmux.dev/${name}`);
    return seen(await host.spawn(["podman", "run", "--rm", ...devices, IMAGE, "sh", "-c", LOOK]).finish());
  };

  expect(Object.keys((await look("tpu=0", "tpu=2")).nodes).sort()).toEqual([first, third, "/dev/vfio/vfio"].sort());
  const pair = await look("tpu=set-0_1");
  expect(Object.keys(pair.nodes).sort()).toEqual([first, second, "/dev/vfio/vfio"].sort());
  expect(pair.env).toMatchObject({ CHIPMUX_DEVICES: "tpu:0,tpu:1", TPU_VISIBLE_CHIPS: "0,1" });
  expect((await look("mblt=set-1")).nodes).toEqual({ "/dev/aries0": "/dev/aries1" });
  expect((await look("ve=all")).env._VENODELIST).toBe("0 1");
});

test("a user other than root is given the group that owns the nodes", async () => {
  const { host } = await hostWithPodman("aries");
  chownSync(`${host.root}/dev/aries0`, 0, 4321);
  chmodSync(`${host.root}/dev/aries0`, 0o660);
  const check = ["sh", "-c", "test -r /dev/aries0 -a -w /dev/aries0 && id -G"];
  const outcome = await host.chipmux("container --devices mblt:0", [
    "podman",
    "run",
    "--rm",
    "--user=1000:1000",
    IMAGE,
    ...check,
  ]);
  expect(outcome).toMatchObject({ code: 0, stdout: "1000 4321\n" });
});

test("a chipmux inside the container subdivides the lease, instead of waiting for it", async () => {
  const { host } = await hostWithPodman("ve");
  const shared = ["/usr", "/lib", "/lib64", installation, process.execPath].map(
    (path) => `--volume=${path}:${path}:ro`,
  );
  const inside = [
    ...CHIPMUX,
    "run",
    "--no-wait",
    "--chips=1",
    "--",
    "/bin/sh",
    "-c",
    "echo $CHIPMUX_DEVICES $VE_NODE_NUMBER",
  ];
  const engine = ["podman", "run", "--rm", KEEP_MEMLOCK, ...shared, `--volume=${host.root}/sys:/sys:ro`, IMAGE];
  const outcome = await host.chipmux("container --devices ve:2,ve:3", [...engine, ...inside]);
  expect(outcome, outcome.stderr).toMatchObject({ code: 0, stdout: "ve:2 2\n" });
});

describe.each(["podman", "docker"])("a container under a lease, with %s", (engine) => {
  async function start(profile: string) {
    const prepared = await hostWithPodman(profile);
    if (engine === "docker") await installDocker(prepared.host);
    return prepared;
  }
  const run = (...args: string[]) => [engine, "run", "--rm", "--name=job", "--net", "host", KEEP_MEMLOCK, ...args];

  test("has its streams and its exit code, and frees the devices before the command returns", async () => {
    const { host, seen } = await start("aries");
    await host.occupy("--devices mblt:0");
    const { nodes, env } = seen(await host.chipmux("container --chips 2", run(IMAGE, "sh", "-c", LOOK)));
    expect(nodes).toEqual({ "/dev/aries0": "/dev/aries1", "/dev/aries1": "/dev/aries2" });
    expect(env.CHIPMUX_DEVICES).toBe("mblt:1,mblt:2");
    expect(await leased(host)).toEqual(["mblt:0"]);

    const job = host.start("container", run("-i", IMAGE, "sh", "-c", 'read line; echo "$line" >&2; exit 3'));
    job.type("typed\n");
    expect(await job.finish()).toMatchObject({ code: 3, stdout: "", stderr: expect.stringMatching(/^typed$/m) });
    expect((await host.chipmux("container", run("--no-such-option", IMAGE))).code).toBe(125);
    expect(await leased(host)).toEqual(["mblt:0"]);
    expect((await host.jobs()).slice(1)).toMatchObject([
      { type: "container", state: "succeeded", devices: ["mblt:1", "mblt:2"] },
      { state: "failed", exitCode: 3 },
      { state: "failed", exitCode: 125 },
    ]);
    expect((await host.chipmux(`rerun ${(await host.jobs())[2]?.id}`)).code).toBe(3);
  });

  test("keeps them while it is detached, until it ends or is cancelled", async () => {
    const { host } = await start("v6e-4");
    const detach = () => host.chipmux("container --chips all", run("-d", IMAGE, ...SERVE));
    expect(await detach()).toMatchObject({ code: 0, stdout: expect.stringMatching(/^[0-9a-f]{64}\n$/) });
    const waiter = await host.enqueue("--chips 1");
    await host.spawn([engine, "exec", "job", "touch", "/tmp/end"]).finish();
    await waiter.shows(/started on/);
    await waiter.finish();

    await expect.poll(async () => (await sh(host, "podman ps -aq")).stdout).toBe("");
    const [, id] = (await detach()).stderr.match(/chipmux cancel (\w+)/) ?? [];
    expect(await host.chipmux(`cancel ${id}`)).toMatchObject({ code: 0 });
    expect((await host.jobs()).map(({ state }) => state)).toEqual(["succeeded", "succeeded", "cancelled"]);
    expect((await sh(host, "podman ps -q")).stdout).toBe("");
    expect(await leased(host)).toEqual([]);
  });

  test("keeps them when chipmux and the client are killed, and is stopped by a signal or a timeout", async () => {
    const { host } = await start("v6e-4");
    const orphaned = host.start("container", run(IMAGE, ...SERVE), { detached: true });
    await orphaned.shows(/serving/);
    process.kill(-orphaned.pid, "SIGKILL");
    await orphaned.exited;
    expect((await host.chipmux("run --no-wait --chips all", ["true"])).code).toBe(75);
    await sh(host, "podman rm --force job");
    await expect.poll(() => leased(host)).toEqual([]);

    const signalled = host.start("container", run(IMAGE, ...SERVE));
    await signalled.shows(/serving/);
    signalled.child.kill("SIGTERM");
    expect((await signalled.done).code).toBe(7);

    expect((await host.chipmux("container --timeout 2s --grace 1s", run(IMAGE, "sleep", "600"))).code).toBe(124);
    expect((await host.jobs("--limit 2")).map(({ state }) => state)).toEqual(["cancelled", "timedOut"]);
    expect((await sh(host, "podman ps -q")).stdout).toBe("");
    expect(await leased(host)).toEqual([]);
  });
});
