import { expect, test } from "vitest";
import type { DeviceList } from "../../src/index.js";
import { ARIES_STAND_IN } from "../support/extra-devices.js";
import { jsonLines, LS, peer, probe, words } from "./peers.js";

const GIB = 2 ** 30;

test.each(["v5e-4", "v5p-8", "v6e-8", "7x"])("tpu-info and ls agree on %s", async (profile) => {
  const script = `sleep 600 </dev/vfio/11 & sleep 0.2; ${LS}; ${words(peer("jax"), probe("tpu_info_view"))}`;
  const [{ devices }, theirs] = (await jsonLines(profile, script)).documents as [DeviceList, unknown];
  const owners = devices.flatMap(({ holders }) => holders.map(({ pid }) => pid));
  expect(owners).toHaveLength(1);
  expect(theirs).toEqual({
    generation: devices[0]?.model.replace("TPU ", ""),
    memoryGib: (devices[0]?.memoryTotalBytes ?? 0) / GIB,
    chips: Object.fromEntries(devices.map(({ pci, nodes }) => [pci, nodes])),
    owners: { "/dev/vfio/11": owners[0] },
  });
});

test("mbltml and ls read the same from one driver", async () => {
  const script = `
    sleep 600 </dev/aries1 &
    for n in 0 1 2 3; do echo "temperature 4$n power 712$n" >/dev/aries$n; done
    echo "process $! ${GIB} 3" >>/dev/aries1
    ${LS}; ${words(peer("mobilint"), probe("mobilint_view"))}`;
  const [{ devices }, theirs] = (await jsonLines("aries", script, { env: ARIES_STAND_IN })).documents as [
    DeviceList,
    unknown,
  ];
  expect(devices[1]?.readings).toEqual({
    memoryUsedBytes: GIB,
    utilization: 3 / 8,
    temperatureCelsius: 41,
    powerWatts: 7.121,
  });
  expect(theirs).toEqual(
    devices.map(({ nodes, memoryTotalBytes, readings, holders }) => ({
      node: nodes[0],
      memoryTotalBytes,
      ...readings,
      powerWatts: expect.closeTo(readings.powerWatts ?? 0),
      working: holders.map(({ pid }) => pid),
    })),
  );
});

test.each(["", "--isolate"])("qb Runtime sees just the leased chips %s", async (flags) => {
  const list = words(peer("mobilint"), "-c", "import qbruntime; print(qbruntime.get_available_device_numbers())");
  const script = `${list}; chipmux run ${flags} --devices mblt:1,mblt:3 -- ${list}`;
  expect((await jsonLines("aries", script, { env: ARIES_STAND_IN })).documents).toEqual([
    [0, 1, 2, 3],
    [0, 1],
  ]);
});
