import { describe, expect, test } from "vitest";
import type { DeviceList } from "../../src/index.js";
import { jsonLines, LS, peer, probe, words } from "../interop/peers.js";
import { blocksOf, devicesFlag, EXPORT_LEFTOVERS, LIBTPU_PROFILES } from "../interop/tpu-leases.js";
import { libtpuOf } from "./library.js";

/** How far libtpu gets on a simulated host: past its own checks of the selection and bounds, to the first ioctl. */
const REACHED_THE_CHIPS = expect.stringContaining("Couldn't set container");

const startLibtpu = (version: string) => words(peer("tpu"), probe("start_libtpu"), libtpuOf(version));

const HOSTS = LIBTPU_PROFILES.flatMap((profile) =>
  // 0.0.11.1 is older than the 7x.
  (profile === "7x" ? ["tpu"] : ["tpu", "tpu-old"]).map((version) => ({ profile, version })),
);

describe.each(HOSTS)("the libtpu of $version on $profile", ({ profile, version }) => {
  const blocks = blocksOf(profile).flatMap(([, ofOneSize]) => ofOneSize);

  test.each(["", "--isolate"])("opens exactly the chips of every lease %s", async (flags) => {
    const runs = blocks.map((block) => `chipmux run ${flags} ${devicesFlag(block)} -- ${startLibtpu(version)}`);
    const { documents } = await jsonLines(profile, [LS, EXPORT_LEFTOVERS, ...runs].join("\n"));
    const [{ devices }, ...results] = documents as [DeviceList, ...unknown[]];
    // It fails before it comes to a chip's second function.
    const firstNodes = (block: number[]) => block.map((chip) => devices[chip]?.nodes[0]).sort();
    expect(results).toEqual(blocks.map((block) => ({ opened: firstNodes(block), error: REACHED_THE_CHIPS })));
  });
});

describe.each(["tpu", "tpu-old"])("the libtpu of %s", (version) => {
  test("opens the leased chips when others' nodes are missing, as in a container", async () => {
    const script = `rm /dev/vfio/10; chipmux run --devices tpu:6,tpu:7 -- ${startLibtpu(version)}`;
    const { documents } = await jsonLines("v6e-8", script);
    expect(documents).toEqual([{ opened: ["/dev/vfio/6", "/dev/vfio/7"], error: REACHED_THE_CHIPS }]);
  });

  test("has a lock that is seen as live, then as stale, and that keeps out no leased job", async () => {
    const script = `
      sleep 600 | ${startLibtpu(version)} >/tmp/started & pid=$!
      until [ -s /tmp/started ]; do sleep 0.1; done
      echo "{\\"pid\\": $pid}"; ${LS}
      ${startLibtpu(version)}
      chipmux run --chips 2 -- ${startLibtpu(version)}
      kill -KILL $pid; while kill -0 $pid 2>/dev/null && ! grep -q zombie /proc/$pid/status; do sleep 0.1; done; ${LS}`;
    const { documents } = await jsonLines("v5e-4", script);
    const [{ pid }, during, unleased, leased, after] = documents;
    expect(during.runtimeLocks).toMatchObject([{ name: "libtpu", state: "live", pid }]);
    expect(unleased.error).toMatch(/lockfile|already in use/);
    expect(leased.error).toEqual(REACHED_THE_CHIPS);
    expect(after.runtimeLocks).toMatchObject([{ state: "stale" }]);
  });
});

test("on a slice host libtpu expects no peer, unless the job joins the slice", async () => {
  const script = `chipmux run --chips all -- ${startLibtpu("tpu")}; chipmux run --join-slice -- ${startLibtpu("tpu")}`;
  const { stderr } = await jsonLines("slice", script);
  const understood = [...stderr.matchAll(/worker_id=(\d).*--deepsea_host_bounds=(\S+).*worker_addresses=\((\d+)\)/g)];
  expect(understood.map((match) => match.slice(1))).toEqual([
    ["0", "1,1,1", "1"],
    ["1", "2,2,1", "4"],
  ]);
});

test("JAX falls back to the CPU by itself, but fails under a lease", async () => {
  const jax = words(peer("tpu"), "-c", "import jax, json; print(json.dumps([jax.default_backend()]))");
  const { documents, stderr } = await jsonLines(
    "v6e-8",
    `export JAX_PLATFORMS=; ${jax}; chipmux run --chips 4 -- ${jax}`,
  );
  expect(documents).toEqual([["cpu"]]);
  expect(stderr).toMatch(/Unable to initialize backend 'tpu'.*Couldn't set container/);
});
