import { chmodSync, rmSync } from "node:fs";
import { createServer, type RequestListener } from "node:http";
import type { AddressInfo } from "node:net";
import { describe, expect, onTestFinished, test } from "vitest";
import { Machine } from "../../src/host/machine.js";
import { isPreempted } from "../../src/vendors/tpu/metadata.js";
import { ADA, ordinaryUser, testWith, twoUsers } from "../support/abilities.js";
import { expectRefusal, simulate, type TestHost } from "../support/host.js";

const GIB = 2 ** 30;

describe("discovery", () => {
  test.each([
    ["v2-8", "TPU v2", 4, 16 * GIB, ["/dev/accel0"]],
    ["v3-8", "TPU v3", 4, 32 * GIB, ["/dev/accel0"]],
    ["v4-8", "TPU v4", 4, 32 * GIB, ["/dev/accel0"]],
    ["v5e-1", "TPU v5e", 1, 16 * GIB, ["/dev/vfio/9"]],
    ["v5p-8", "TPU v5p", 4, 95 * GIB, ["/dev/vfio/9"]],
    ["v6e-8", "TPU v6e", 8, 32 * GIB, ["/dev/vfio/9"]],
    ["7x", "TPU 7x", 4, 192 * GIB, ["/dev/vfio/9", "/dev/vfio/2"]],
    ["8i", "TPU 8i", 4, 309e9, ["/dev/vfio/9", "/dev/vfio/2"]],
    ["8t", "TPU 8t", 4, 231e9, ["/dev/vfio/9"]],
  ])("%s", async (profile, model, count, memoryTotalBytes, nodes) => {
    const { devices, warnings } = await simulate(profile).ls();
    expect(warnings).toEqual([]);
    expect(devices).toHaveLength(count);
    const identity = { id: "tpu:0", kind: "tpu", model, pci: "0000:00:04.0", nodes, numaNode: 0, memoryTotalBytes };
    expect(devices[0]).toEqual({ ...identity, state: "free", holders: [], readings: {} });
  });

  test("look-alikes are not counted, and each kind is listed by itself", async () => {
    const { devices } = await simulate("mixed").ls();
    expect(devices.map(({ id }) => id).join()).toBe("tpu:0,tpu:1,tpu:2,tpu:3,ve:0,ve:1,mblt:0,mblt:1");
  });

  test("a host with no accelerator says so and exits 0", async () => {
    const outcome = await simulate("cpu").chipmux("");
    expect(outcome).toMatchObject({ code: 0, stdout: expect.stringMatching(/simulated.\nNo accelerator found/) });
  });

  test("a chip that cannot be used is listed with the reason, and never granted", async () => {
    const host = simulate("broken");
    const { devices } = await host.ls(ordinaryUser);
    expect(devices.map(({ reason }) => reason)).toEqual([
      undefined,
      expect.stringMatching(/no driver is bound/),
      expect.stringMatching(/vfio\/11 does not exist/),
      expect.stringMatching(/no permission/),
      expect.stringMatching(/VEOS is offline/),
      expect.stringMatching(/no driver is bound/),
    ]);
    expectRefusal(await host.chipmux("run --devices tpu:1", ["true"]), 2, /tpu:1 is unusable: no driver/);
    expectRefusal(await host.chipmux("run --kind tpu --chips 4", ["true"]), 2, /can be leased: tpu:1 is unusable/);
  });

  test("looking opens no node, and leasing only those that it has locked", async () => {
    const host = simulate("v6e-8");
    const script = `
import ctypes, os, re, subprocess, sys
libc = ctypes.CDLL(None)
events = libc.inotify_init1(os.O_NONBLOCK)
libc.inotify_add_watch(events, os.fsencode(os.environ["CHIPMUX_ROOT"] + "/dev/vfio"), 0x20)
subprocess.run("chipmux ls; chipmux who; chipmux capture; cat $CHIPMUX_ROOT/dev/vfio/5; chipmux run true", shell=True, stdout=sys.stderr)
print(*re.findall(r"\\d+", os.read(events, 4096).decode().replace(" ", "")))`;
    expect((await host.spawn(["python3", "-c", script]).finish()).stdout).toBe("5 9\n");
  });
});

describe("slice identity", () => {
  async function serveMetadata(host: TestHost, listener: RequestListener) {
    rmSync(`${host.root}/etc/tpu`, { recursive: true });
    const requests: string[] = [];
    const server = createServer((request, response) => {
      requests.push(`${request.headers["metadata-flavor"]} ${request.url}`);
      listener(request, response);
    });
    await new Promise<void>((resolve) => server.listen(0, "127.0.0.1", resolve));
    onTestFinished(() => void server.close().closeAllConnections());
    return { requests, env: { GCE_METADATA_HOST: `127.0.0.1:${(server.address() as AddressInfo).port}` } };
  }

  const attributes =
    (values: Record<string, string>): RequestListener =>
    ({ url = "" }, response) => {
      const value = values[url.replace("/computeMetadata/v1/instance/attributes/", "")];
      response.writeHead(value === undefined ? 404 : 200).end(value);
    };

  test("a preemption notice is read from the metadata server, and an error there is not taken for one", async () => {
    const host = simulate("slice");
    const answers: [number, string][] = [
      [200, "FALSE"],
      [500, "TRUE"],
      [200, "TRUE\n"],
    ];
    const { requests, env } = await serveMetadata(host, (_, response) => {
      const [status, text] = answers[requests.length - 1] as [number, string];
      response.writeHead(status).end(text);
    });
    const look = () => isPreempted(new Machine({ ...host.env, ...env }));
    expect([await look(), await look(), await look()]).toEqual([false, false, true]);
    expect(requests[0]).toBe("Google /computeMetadata/v1/instance/preempted");
  });

  test("comes from tpu-env, and variables win key by key", async () => {
    const host = simulate("slice");
    expect((await host.ls()).slice).toEqual({ type: "v6e-16", topology: "4x4", hosts: 4, workerId: 1 });
    expect((await host.ls({ env: { TPU_WORKER_ID: "3" } })).slice).toMatchObject({ type: "v6e-16", workerId: 3 });
  });

  test("is completed by rule", async () => {
    const host = simulate("v5p-8");
    host.tree.file("/etc/tpu/tpu-env", "\ufeffACCELERATOR_TYPE=V5P-256\r\n\r\n");
    expect((await host.ls()).slice).toEqual({ type: "v5p-256", topology: "4x4x8", hosts: 32 });
  });

  test("a garbled tpu-env costs a warning, and jobs still run", async () => {
    const host = simulate("v6e-8");
    host.tree.file("/etc/tpu/tpu-env", "\0\x01\nACCELERATOR_TYPE: '\x1b[31m'\n");
    const listing = await host.ls();
    expect(listing.warnings).toEqual([
      expect.stringMatching(/garbled: line 1/),
      expect.stringMatching(/ignoring the TPU type/),
    ]);
    expect(listing.slice).toBeUndefined();
    expect((await host.jobEnv("")).TPU_ACCELERATOR_TYPE).toBe("v6e-8");
  });

  test("that contradicts itself or the chips costs a warning", async () => {
    const { warnings } = await simulate("slice").ls({ env: { TPU_WORKER_ID: "9", TPU_ACCELERATOR_TYPE: "v4-32" } });
    expect(warnings).toEqual([
      expect.stringMatching(/but the chips are TPU v6e/),
      expect.stringMatching(/has 4 hosts/),
    ]);
  });

  // What libtpu leaves in the variable when it cannot work it out.
  const SENTENCE = "WARNING: could not determine TPU worker hostnames or IP addresses, please set it manually, or else";

  test.each([SENTENCE, "<html>", "404", "a,b,c,Error:timeout", "a;b", ",,"])(
    "is not taken from the host list %j, which costs a warning",
    async (text) => {
      const { slice, warnings } = await simulate("slice").ls({ env: { TPU_WORKER_HOSTNAMES: text } });
      expect([slice?.hosts, warnings]).toEqual([
        4,
        [expect.stringMatching(/^TPU_WORKER_HOSTNAMES=.* not a list of hosts/)],
      ]);
    },
  );

  test.each([
    "w-0.pod, w-1.pod",
    "w-0:8471,w-0:8472,w-1:8471",
    "unknown:unknown:10.0.0.2,::10.0.0.1",
    "fd00::1,[fd00::2]:1",
  ])("has two hosts in %j", async (text) => {
    const listing = await simulate("slice").ls({ env: { TPU_WORKER_HOSTNAMES: text } });
    expect(listing).toMatchObject({ slice: { hosts: 2 }, warnings: [] });
  });

  test("passes over a malformed host list in a file or from the metadata server", async () => {
    const host = simulate("v4-8");
    const tpuEnv = `ACCELERATOR_TYPE: 'v4-16'\nWORKER_HOSTNAMES: '${SENTENCE}'`;
    const { env } = await serveMetadata(
      host,
      attributes({ "tpu-env": tpuEnv, "worker-network-endpoints": "Not, found!" }),
    );
    const ignored = expect.stringMatching(/^ignoring the TPU host list/);
    expect(await host.ls({ env })).toMatchObject({ slice: { hosts: 2 }, warnings: [ignored, ignored] });
    host.tree.file("/etc/tpu/tpu-env", tpuEnv);
    expect(await host.ls()).toMatchObject({ slice: { hosts: 2 }, warnings: [ignored] });
  });

  test("in malformed variables fails the doctor, and does not reach a job that joins the slice", async () => {
    const host = simulate("slice");
    const names = ["TPU_WORKER_HOSTNAMES", "TPU_PROCESS_ADDRESSES", "MEGASCALE_COORDINATOR_ADDRESS", "TPU_WORKER_ID"];
    const env = Object.fromEntries(names.map((name) => [name, SENTENCE]));
    const { checks } = await host.json("doctor --only env", { env });
    const fix = expect.stringContaining(`unset ${names.join(" ")}`);
    expect(checks).toContainEqual(expect.objectContaining({ id: "env.tpu-identity", status: "fail", fix }));

    const { stdout, stderr } = await host.chipmux("run --join-slice", ["env"], { env });
    expect(stdout).toContain("CHIPMUX_DEVICES=");
    expect(stdout).not.toContain("WARNING");
    for (const name of names) expect(stderr).toContain(`warning: ${name}=WARNING`);
  });

  test("comes from the metadata server when nothing local has it", async () => {
    const host = simulate("v4-8");
    const { requests, env } = await serveMetadata(
      host,
      attributes({ "accelerator-type": "v4-16", "agent-worker-number": "1", "worker-network-endpoints": "w-0,w-1" }),
    );
    expect((await host.ls({ env })).slice).toEqual({ type: "v4-16", topology: "2x2x2", hosts: 2, workerId: 1 });
    expect(requests).toContain("Google /computeMetadata/v1/instance/attributes/tpu-env");
  });

  test("the metadata server is not asked without need or leave", async () => {
    const host = simulate("v4-8");
    const { requests, env } = await serveMetadata(host, attributes({}));
    await host.ls({ env: { ...env, TPU_SKIP_MDS_QUERY: "" } });
    await host.ls({ env: { ...env, TPU_ACCELERATOR_TYPE: "v4-8" } });
    await host.jobEnv("", { env });
    await simulate("ve").ls({ env });
    host.tree.attributes("/sys/class/dmi/id", { product_name: "Workstation" });
    await host.ls({ env });
    expect(requests).toEqual([]);
  });

  test("a metadata server that never answers costs a warning", async () => {
    const host = simulate("v4-8");
    const { env } = await serveMetadata(host, () => {});
    const { devices, warnings } = await host.ls({ env });
    expect([devices.length, warnings]).toEqual([4, [expect.stringMatching(/did not answer/)]]);
  });
});

describe("a job's environment", () => {
  test("selects its chips by libtpu's numbers, which follow the nodes' paths as text", async () => {
    expect(await simulate("v6e-8").jobEnv("--devices tpu:0,tpu:1,tpu:2,tpu:3")).toMatchObject({
      CHIPMUX_DEVICES: "tpu:0,tpu:1,tpu:2,tpu:3",
      TPU_VISIBLE_DEVICE_PATHS: "/dev/vfio/10,/dev/vfio/11,/dev/vfio/2,/dev/vfio/9",
      TPU_VISIBLE_CHIPS: "1,2,3,7",
      TPU_CHIPS_PER_PROCESS_BOUNDS: "2,2,1",
      TPU_CHIPS_PER_HOST_BOUNDS: "2,2,1",
      TPU_PROCESS_BOUNDS: "1,1,1",
      ALLOW_MULTIPLE_LIBTPU_LOAD: "1",
    });
  });

  test("on 7x, follows PCI order and names first functions only", async () => {
    const env = await simulate("7x").jobEnv("--devices tpu:2,tpu:3");
    expect(env).toMatchObject({ TPU_VISIBLE_CHIPS: "2,3", TPU_VISIBLE_DEVICE_PATHS: "/dev/vfio/0,/dev/vfio/7" });
  });

  test("counts only the nodes that are there, as in a container", async () => {
    const host = simulate("v6e-8");
    rmSync(`${host.root}/dev/vfio/0`);
    expect((await host.jobEnv("--devices tpu:0")).TPU_VISIBLE_CHIPS).toBe("6");
  });

  test("shares no port with another lease", async () => {
    const host = simulate("7x");
    const envs = await Promise.all([0, 1, 2, 3].map((chip) => host.jobEnv(`--devices tpu:${chip}`)));
    const names = ["TPU_PROCESS_PORT", "TPU_MESH_CONTROLLER_PORT", "TPU_RUNTIME_METRICS_PORTS", "MASTER_PORT"];
    const ports = envs.flatMap((env) => names.flatMap((name) => env[name]?.split(",")));
    expect(new Set(ports).size).toBe(4 * 5);
  });

  const SLICE_VARIABLES = {
    TPU_ACCELERATOR_TYPE: "v6e-16",
    TPU_TOPOLOGY: "4x4",
    TPU_WORKER_ID: "1",
    TPU_WORKER_HOSTNAMES: "a,b,c,d",
    TPU_HOST_BOUNDS: "2,2,1",
    TPU_CHIPS_PER_HOST_BOUNDS: "2,2,1",
    MEGASCALE_NUM_SLICES: "2",
    JAX_COORDINATOR_ADDRESS: "a:8482",
  };
  const LEFTOVERS = { TPU_VISIBLE_DEVICES: "3", TPU_VISIBLE_CHIPS: "3", JAX_PLATFORMS: "cpu", PJRT_DEVICE: "CPU" };

  test.each(["1", "all"])("on a slice host, with %s chips, waits for no other host", async (chips) => {
    const env = await simulate("slice").jobEnv(`--chips ${chips}`, { env: { ...SLICE_VARIABLES, ...LEFTOVERS } });
    expect(env).toMatchObject({
      TPU_SKIP_MDS_QUERY: "1",
      TPU_ACCELERATOR_TYPE: "v6e-4",
      TPU_WORKER_ID: "0",
      TPU_WORKER_HOSTNAMES: "localhost",
      TPU_HOST_BOUNDS: "1,1,1",
      JAX_PLATFORMS: "tpu,cpu",
      PJRT_DEVICE: "TPU",
    });
    expect(
      Object.keys(env).filter((name) => /MEGASCALE|COORDINATOR_ADDRESS|TOPOLOGY|VISIBLE_DEVICES/.test(name)),
    ).toEqual([]);
  });

  test("with --join-slice, keeps the slice and drops only what contradicts a whole host", async () => {
    const partial = { TPU_CHIPS_PER_PROCESS_BOUNDS: "1,1,1", TPU_PROCESS_BOUNDS: "1,1,1" };
    const env = await simulate("slice").jobEnv("--join-slice", {
      env: { ...SLICE_VARIABLES, ...LEFTOVERS, ...partial },
    });
    expect(env).toMatchObject({ ...SLICE_VARIABLES, CHIPMUX_DEVICES: "tpu:0,tpu:1,tpu:2,tpu:3" });
    expect(Object.keys(env).filter((name) => /VISIBLE|PROCESS_BOUNDS|SKIP_MDS/.test(name))).toEqual([]);
  });

  test("--join-slice and ls find the slice again from a single-host job's variables", async () => {
    const host = simulate("slice");
    const inherited = await host.jobEnv("", { env: SLICE_VARIABLES });
    const env = await host.jobEnv("--join-slice", { env: inherited });
    expect(env).toMatchObject(SLICE_VARIABLES);
    expect(Object.keys(env).filter((name) => /VISIBLE|PROCESS|SKIP_MDS|MASTER|PYTHONPATH/.test(name))).toEqual([]);
    expect((await host.ls({ env: inherited })).slice).toEqual({
      type: "v6e-16",
      topology: "4x4",
      hosts: 4,
      workerId: 1,
    });
  });

  test("the bounds of a pair can be overridden", async () => {
    const host = simulate("v6e-8");
    const env = await host.jobEnv("--chips 2", { env: { CHIPMUX_TPU_PAIR_BOUNDS: "2, 1, 1" } });
    expect(env.TPU_CHIPS_PER_PROCESS_BOUNDS).toBe("2,1,1");
    expectRefusal(
      await host.chipmux("run -n 2", ["true"], { env: { CHIPMUX_TPU_PAIR_BOUNDS: "2,2,1" } }),
      2,
      /not two chips/,
    );
  });

  testWith(twoUsers)("has a log folder that its user can write", async () => {
    const host = simulate("v6e-8");
    host.tree.folder("/tmp/tpu_logs");
    const as = { uid: ADA, env: { TPU_LOG_DIR: `${host.root}/tmp/tpu_logs` } };
    expect((await host.chipmux("run", ["sh", "-c", 'touch "$TPU_LOG_DIR/log"'], as)).code).toBe(0);
    chmodSync(as.env.TPU_LOG_DIR, 0o777);
    expect((await host.jobEnv("", as)).TPU_LOG_DIR).toBe(as.env.TPU_LOG_DIR);
  });

  test("still runs the user's own sitecustomize", async () => {
    const host = simulate("v6e-8");
    host.write("site/sitecustomize.py", "print('customized')");
    const env = { PYTHONPATH: `${host.root}/home/site` };
    expect(await host.chipmux("run", ["python3", "-c", "pass"], { env })).toMatchObject({
      stdout: "customized\n",
      stderr: "",
    });
  });
});
