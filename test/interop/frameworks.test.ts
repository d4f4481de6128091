import { expect, test } from "vitest";
import { installation, simulate } from "../support/host.js";
import { jsonLines, offline, peer, probe, rayPython, words } from "./peers.js";
import { devicesFlag, libtpuVariables } from "./tpu-leases.js";

// Real frameworks under leases that share a host, in a network namespace with only loopback.

type Variables = Record<string, string>;

test("JAX on a whole host and JAX on one chip each have a coordinator, and join no multislice", async () => {
  const job = words(peer("jax"), probe("jax_alone"));
  const script = `chipmux run --chips all -- sh -c ${words(`${job} & chipmux run --devices tpu:0 -- ${job}; wait`)}`;
  const served = words("python3", probe("multislice_metadata"), "sh", "-c", script);
  const env = { TPU_LIBRARY_PATH: `${installation}/libtpu.so` };
  const { documents, stderr } = await jsonLines("slice", served, { env });
  const alone = [expect.stringMatching(/^localhost:2\d{4}$/), 0, 1];
  expect(documents, stderr).toEqual([alone, alone, []]);
  expect(documents[0]).not.toEqual(documents[1]);
});

test("torchrun has a port for each lease, and one that its hosts agree on when it has two", async () => {
  const host = simulate("ve");
  const torchrun = (card: number, flags: string) =>
    `chipmux run --devices ve:${card} -- ${peer("torch")} -m torch.distributed.run ${flags} --no-python sh meet`;
  host.write(
    "meet",
    'echo "$MASTER_PORT $WORLD_SIZE"; touch up-$$; until [ $(ls up-* | wc -l) = 2 ]; do sleep 0.1; done',
  );
  const both = async (flags: (card: number) => string) => {
    const script = `rm -f up-*; timeout 90 ${torchrun(0, flags(0))} & timeout 90 ${torchrun(1, flags(1))} && wait $!`;
    const { code, stdout, stderr } = await host.spawn(offline("sh", "-c", script)).finish();
    expect(code, stderr).toBe(0);
    return stdout.trim().split("\n");
  };
  expect(new Set(await both(() => "")).size).toBe(2);
  expect(await both((card) => `--nnodes 2 --node-rank ${card}`)).toEqual(["29500 2", "29500 2"]);
});

test("each Ray worker on part of a host has the variables of a lease of its own chips", async () => {
  const blocks = [
    [[0], [1], [2], [3]],
    [
      [0, 1],
      [2, 3],
    ],
  ];
  const show = words("python3", "-c", "import json, os; print(json.dumps(dict(os.environ)))");
  // Without these, Ray asks the metadata server and a public DNS server where it is, and reports its use.
  const quiet = words(
    ...["env", "TPU_NAME=test", "TPU_TOPOLOGY=2x4", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0"],
    ...["RAY_USAGE_STATS_ENABLED=0", "RAY_USAGE_STATS_REPORT_URL=disabled:", "HOME=/tmp"],
  );
  const script = [
    `chipmux run ${devicesFlag([0, 1, 2, 3])} -- ${quiet} ${words(rayPython(), probe("ray_workers"))}`,
    ...blocks.flat().map((block) => `chipmux run ${devicesFlag(block)} -- ${quiet} ${show}`),
  ];
  const { documents, stderr } = await jsonLines("v6e-8", script.join("\n"));
  expect(documents, stderr).toHaveLength(2 + blocks.flat().length);
  const read = (envs: Variables[]) =>
    envs
      // Ray sets this one too, and libtpu passes over it.
      .map(({ TPU_VISIBLE_DEVICES: _, ...env }) => libtpuVariables(env))
      .sort((a, b) => Number(a.TPU_PROCESS_PORT) - Number(b.TPU_PROCESS_PORT));
  const [singles, pairs, ...leases] = documents;
  expect(read(singles)).toEqual(read(leases.slice(0, 4)));
  expect([singles, pairs].flat().map((env: Variables) => env.torchProcesses)).toEqual([1, 1, 1, 1, 2, 2].map(String));
  expect(read(pairs)).toEqual(read(leases.slice(4)));
});
