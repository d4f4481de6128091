import { describe, expect, test } from "vitest";
import { jsonLines, peer, probe, words } from "../interop/peers.js";

const FIRST_BUS = "--devices tpu:0,tpu:1,tpu:2,tpu:3";
const FIRST_BUS_NODES = ["/dev/vfio/10", "/dev/vfio/11", "/dev/vfio/2", "/dev/vfio/9"];
const PAIR = "--devices tpu:6,tpu:7";
const PAIR_NODES = ["/dev/vfio/6", "/dev/vfio/7"];

/** The nodes that were opened, and what each process's libtpu said that it had understood. */
async function launch(profile: string, flags: string, command: string[], env = {}) {
  const script = `chipmux run ${flags} -- ${words(peer("tpu"), probe("opened_nodes"), ...command)}`;
  const { documents, stderr } = await jsonLines(profile, script, { env });
  const lines = [...stderr.matchAll(/\[libtpu\] init: .*?worker_addresses=\S+?\]/g)].map(([line]) => line);
  const setting = (name: string) => lines.map((line) => line.match(new RegExp(`${name}=(\\S*)`))?.[1]);
  return {
    opened: documents[0],
    bounds: setting("deepsea_host_bounds"),
    selections: setting("included_devs")
      .map((indices, n) => indices || setting("included_devicepaths")[n])
      .sort(),
    ports: new Set(setting("worker_port")),
    peers: new Set(setting("worker_addresses")),
    stderr,
  };
}

/** Each process has one device and a port to itself, and all agree on who their peers are. */
function expectOneGroup({ selections, ports, peers }: Awaited<ReturnType<typeof launch>>, size: number): void {
  const singleDevices = new Set(selections.filter((selection) => !selection?.includes(",")));
  expect([singleDevices.size, ports.size, peers.size]).toEqual([size, size, 1]);
}

/** One monitoring round is longer than any worker lives, so that torchrun ends none of them for another's failure. */
const torchrun = (python: string, workers: number) => [
  python,
  "-m",
  "torch.distributed.run",
  `--nproc-per-node=${workers}`,
  "--monitor-interval=45",
];

describe("torch_xla", () => {
  const job = () => [peer("tpu-torch-xla"), probe("torch_xla_job")];

  test.each([
    { profile: "v6e-8", flags: FIRST_BUS, opened: FIRST_BUS_NODES, bounds: "2,2,1" },
    { profile: "v6e-8", flags: `${PAIR} --isolate`, opened: PAIR_NODES, bounds: "1,2,1" },
    { profile: "v6e-8", flags: "--devices tpu:0", opened: ["/dev/vfio/9"], bounds: "1,1,1" },
    { profile: "slice", flags: "--chips all", opened: FIRST_BUS_NODES, bounds: "2,2,1" },
  ])("starts a process on each chip of $flags on $profile", async ({ profile, flags, opened, bounds }) => {
    const result = await launch(profile, flags, job());
    expect(result).toMatchObject({ opened, bounds: opened.map(() => bounds) });
    expectOneGroup(result, opened.length);
  });

  test("does so under torchrun", async () => {
    const result = await launch("v6e-8", PAIR, [...torchrun(peer("tpu-torch-xla"), 2), probe("torch_xla_job")]);
    expect(result).toMatchObject({ opened: PAIR_NODES, bounds: ["1,2,1", "1,2,1"], selections: PAIR_NODES });
  });

  test("runs a single process on one leased chip", async () => {
    expect(await launch("v6e-8", PAIR, job(), { ALONE: "1" })).toMatchObject({
      opened: ["/dev/vfio/7"],
      bounds: ["1,1,1"],
    });
  });

  test("stays on the leased chips without the hook", async () => {
    const result = await launch("v6e-8", PAIR, [peer("tpu-torch-xla"), "-E", probe("torch_xla_job")]);
    expect(result).toMatchObject({ opened: PAIR_NODES, bounds: ["1,1,1"] });
  });

  test("is refused two chips of a 7x, with the reason", async () => {
    const result = await launch("7x", "--chips 2", job());
    expect(result).toMatchObject({
      opened: [],
      stderr: expect.stringContaining("chipmux: torch_xla starts a process per core"),
    });
  });
});

describe("TorchTPU", () => {
  const job = (...args: string[]) => [peer("tpu-torch-tpu"), probe("torch_tpu_job"), ...args];

  test.each([
    { profile: "v6e-8", flags: FIRST_BUS, opened: FIRST_BUS_NODES },
    { profile: "7x", flags: "--devices tpu:2", opened: ["/dev/vfio/0", "/dev/vfio/5"] },
    { profile: "slice", flags: "--chips all", opened: FIRST_BUS_NODES },
  ])("counts and spawns onto the devices of $flags on $profile", async ({ profile, flags, opened }) => {
    const result = await launch(profile, flags, job("spawn"), { MASTER_PORT: "29500" });
    expect(result.opened).toEqual(opened);
    expectOneGroup(result, opened.length);
  });

  test("does so under torchrun", async () => {
    const result = await launch("v6e-8", PAIR, [...torchrun(peer("tpu-torch-tpu"), 2), probe("torch_tpu_job")]);
    expect(result).toMatchObject({ opened: PAIR_NODES, bounds: ["1,2,1", "1,2,1"], selections: ["5", "6"] });
  });

  test("keeps a single process on the leased chips", async () => {
    expect((await launch("v6e-8", PAIR, job())).opened).toEqual(PAIR_NODES);
    expect((await launch("7x", "--devices tpu:1", job())).opened).toEqual(["/dev/vfio/11"]);
  });

  test("is refused more processes than chips, with the reason", async () => {
    const result = await launch("v6e-8", PAIR, job(), { LOCAL_RANK: "0", LOCAL_WORLD_SIZE: "4" });
    expect(result).toMatchObject({
      opened: [],
      stderr: expect.stringContaining("this lease takes 2 torch_tpu processes, not 4"),
    });
  });
});
