import { describe, expect, test } from "vitest";
import { range } from "../../src/common/collections.js";
import { installation } from "../support/host.js";
import { parseVariables } from "../support/process.js";
import { peer, probe, startMounted, words } from "./peers.js";

// The real launchers, over a stand-in for libtpu that reports the variables which each rank has loaded it with.
// test/libtpu/launchers.test.ts shows that the real library then opens exactly the leased chips.

const FIRST_BUS = "--devices tpu:0,tpu:1,tpu:2,tpu:3";
const PAIR = "--devices tpu:6,tpu:7";

/** What libtpu makes of one process's variables. A selection by path outranks one by index, in current releases. */
interface Rank {
  paths?: string;
  chips: string;
  chipBounds: string;
  processBounds: string;
  port: string;
  peers: string;
}

interface Launch {
  profile?: string;
  flags: string;
  /** How many processes should load the library. */
  size: number;
  env?: Record<string, string>;
}

async function launch(command: string[], { profile = "v6e-8", flags, size, env }: Launch) {
  const standIn = {
    TPU_LIBRARY_PATH: `${installation}/libtpu.so`,
    PLUGIN_ON_LOAD: "{ env; echo ---; } >/tmp/ranks/$PPID",
    // It fails only when all have loaded it, since a launcher ends the other ranks at the first failure.
    PLUGIN_ON_START: `timeout 120 sh -c 'until [ $(cat /tmp/ranks/* | grep -cx -e ---) -ge ${size} ]; do sleep 0.1; done'; false`,
  };
  const script = `mkdir /tmp/ranks
    chipmux run ${flags} -- ${words(...command)} >&2
    cat /tmp/stderr-* >&2; cat /tmp/ranks/*`;
  const { stdout, stderr } = await startMounted(profile, script, { env: { ...standIn, ...env } }).finish();
  const reports = stdout
    .split(/^---\n/m)
    .slice(0, -1)
    .map(parseVariables);
  reports.sort((a, b) => Number(a.CLOUD_TPU_TASK_ID) - Number(b.CLOUD_TPU_TASK_ID));
  expect(
    reports.map(({ CLOUD_TPU_TASK_ID }) => CLOUD_TPU_TASK_ID),
    stderr,
  ).toEqual(range(size).map(String));
  return { ranks: reports.map(rankOf), stderr };
}

function rankOf(variables: Record<string, string>): Partial<Rank> {
  return {
    paths: variables.TPU_VISIBLE_DEVICE_PATHS || undefined,
    chips: variables.TPU_VISIBLE_CHIPS,
    chipBounds: variables.TPU_CHIPS_PER_PROCESS_BOUNDS,
    processBounds: variables.TPU_PROCESS_BOUNDS,
    port: variables.TPU_PROCESS_PORT,
    peers: variables.TPU_PROCESS_ADDRESSES,
  };
}

interface Group {
  /** libtpu's index for each rank's device, and the number of its VFIO group if that is given too. */
  chips: number[];
  groups?: number[];
  bounds: string;
  firstPort: number;
}

/** Ranks that each have one device and one port, and that all know each other. */
function ranksOf({ chips, groups, bounds, firstPort }: Group): Rank[] {
  const ports = chips.map((_, rank) => String(firstPort + rank));
  return chips.map((chip, rank) => ({
    paths: groups && `/dev/vfio/${groups[rank]}`,
    chips: String(chip),
    chipBounds: bounds.replace(/\d+/g, "1"),
    processBounds: bounds,
    port: ports[rank] as string,
    peers: ports.map((port) => `localhost:${port}`).join(","),
  }));
}

const torchrun = (python: string, script: string) => [
  python,
  "-m",
  "torch.distributed.run",
  "--nproc-per-node=2",
  script,
];

/** One process with both chips of the pair. */
const WHOLE_PAIR = { chips: "5,6", chipBounds: "1,2,1", processBounds: "1,1,1", port: "8606", peers: "localhost:8606" };

describe("torch_xla", () => {
  const job = () => [peer("torch-xla"), probe("torch_xla_job")];
  const pair = { chips: [6, 5], groups: [7, 6], bounds: "1,2,1", firstPort: 8606 };

  test.each([
    {
      profile: "v6e-8",
      flags: FIRST_BUS,
      chips: [7, 3, 2, 1],
      groups: [9, 2, 11, 10],
      bounds: "2,2,1",
      firstPort: 8600,
    },
    { profile: "v6e-8", flags: `${PAIR} --isolate`, ...pair, chips: [1, 0] },
    { profile: "v6e-8", flags: "--devices tpu:0", chips: [7], groups: [9], bounds: "1,1,1", firstPort: 8600 },
    { profile: "slice", flags: "--chips all", chips: [0, 1, 2, 3], bounds: "2,2,1", firstPort: 8476 },
  ])("starts a process on each chip of $flags on $profile", async ({ profile, flags, ...group }) => {
    const { ranks } = await launch(job(), { profile, flags, size: group.chips.length });
    expect(ranks).toEqual(ranksOf(group));
  });

  test("does so under torchrun", async () => {
    const { ranks } = await launch(torchrun(peer("torch-xla"), probe("torch_xla_job")), { flags: PAIR, size: 2 });
    expect(ranks).toEqual(ranksOf(pair));
  });

  test("runs a single process on one leased chip", async () => {
    const { ranks } = await launch(job(), { flags: PAIR, size: 1, env: { ALONE: "1" } });
    expect(ranks).toEqual(ranksOf({ ...pair, chips: [6], bounds: "1,1,1" }));
  });

  test("stays on the leased chips without the hook", async () => {
    const { ranks } = await launch([peer("torch-xla"), "-E", probe("torch_xla_job")], { flags: PAIR, size: 1 });
    expect(ranks).toEqual([{ ...WHOLE_PAIR, paths: "/dev/vfio/6,/dev/vfio/7" }]);
  });

  test("is refused two chips of a 7x, with the reason", async () => {
    const { stderr } = await launch(job(), { profile: "7x", flags: "--chips 2", size: 0 });
    expect(stderr).toContain("chipmux: torch_xla starts a process per core");
  });
});

describe("TorchTPU", () => {
  const job = (...args: string[]) => [peer("torch-tpu"), probe("torch_tpu_job"), ...args];
  const pair = { chips: [6, 5], bounds: "1,2,1", firstPort: 8606 };
  const env = { MASTER_PORT: "29500" };

  test.each([
    { profile: "v6e-8", flags: FIRST_BUS, chips: [7, 3, 2, 1], bounds: "2,2,1", firstPort: 8600 },
    { profile: "v6e-8", flags: PAIR, ...pair },
    { profile: "v5e-8", flags: PAIR, ...pair, bounds: "2,1,1" },
    // These number the cores.
    { profile: "7x", flags: "--devices tpu:2", chips: [4, 5], bounds: "1,1,1,2", firstPort: 8604 },
  ])("counts and spawns onto the devices of $flags on $profile", async ({ profile, flags, ...group }) => {
    const { ranks } = await launch(job("spawn"), { profile, flags, size: group.chips.length, env });
    expect(ranks).toEqual(ranksOf(group));
  });

  test("spawns onto a whole slice host, with ports of its own choice and no peer on another host", async () => {
    const { ranks } = await launch(job("spawn"), { profile: "slice", flags: "--chips all", size: 4, env });
    const peers = ranks.map(({ port }) => `localhost:${port}`).join(",");
    const usual = ranksOf({ chips: [0, 1, 2, 3], bounds: "2,2,1", firstPort: 0 });
    expect(ranks).toEqual(usual.map((rank) => ({ ...rank, port: expect.any(String), peers })));
    expect(new Set(ranks.map(({ port }) => port)).size).toBe(4);
  });

  test("has a process on each chip under torchrun", async () => {
    const { ranks } = await launch(torchrun(peer("torch-tpu"), probe("torch_tpu_job")), { flags: PAIR, size: 2 });
    expect(ranks).toEqual(ranksOf(pair));
  });

  test("keeps a single process on the leased chips", async () => {
    expect((await launch(job(), { flags: PAIR, size: 1 })).ranks).toEqual([WHOLE_PAIR]);
    const { ranks } = await launch(job(), { profile: "7x", flags: "--devices tpu:1", size: 1 });
    expect(ranks).toEqual(ranksOf({ chips: [1], groups: [11], bounds: "1,1,1", firstPort: 8602 }));
  });

  test("is refused more processes than chips, with the reason", async () => {
    const { stderr } = await launch(job(), { flags: PAIR, size: 0, env: { LOCAL_RANK: "0", LOCAL_WORLD_SIZE: "4" } });
    expect(stderr).toContain("this lease takes 2 torch_tpu processes, not 4");
  });
});
