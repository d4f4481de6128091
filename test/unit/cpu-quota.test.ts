import { expect, test } from "vitest";
import { threadCount } from "../../src/compute/drivers/ort/index.js";
import { Machine } from "../../src/host/machine.js";
import { cpu } from "../../src/vendors/cpu/index.js";
import { cpuQuota } from "../../src/vendors/cpu/quota.js";
import { simulate } from "../support/host.js";

const NONE = Number.POSITIVE_INFINITY;
const TOP = "/sys/fs/cgroup";

const unified = (top = "/", at = TOP) => `30 23 0:26 ${top} ${at} rw,relatime shared:4 - cgroup2 cgroup2 rw,nsdelegate`;
const legacy = (controllers: string, top = "/") =>
  `37 30 0:33 ${top} ${TOP}/${controllers} ro,relatime - cgroup cgroup rw,${controllers}`;
const cfs = (folder: string, quota: number, period = 100_000) => ({
  [`${folder}/cpu.cfs_quota_us`]: quota,
  [`${folder}/cpu.cfs_period_us`]: period,
});

/** @param files By their paths beneath /sys/fs/cgroup. */
function machineWith(cgroups: string[], mounts: string[], files: Record<string, string | number>, env = {}): Machine {
  const { tree, root } = simulate("cpu");
  tree.attributes("/proc/self", { cgroup: cgroups.join("\n"), mountinfo: mounts.join("\n") });
  tree.attributes(TOP, files);
  return new Machine({ ...env, CHIPMUX_ROOT: root });
}

const inContainer = (limit: string, env = {}) => machineWith(["0::/"], [unified()], { "cpu.max": limit }, env);

test.each([
  ["max 100000", NONE],
  ["200000 100000", 2],
  ["200000 50000", 4],
  ["210000 100000", 3],
  ["1000 100000", 1],
  ["", NONE],
])("in a container with a cgroup namespace, a cpu.max of %j allows %d CPUs", (limit, cpus) => {
  expect(cpuQuota(inContainer(limit))).toBe(cpus);
});

test.each<[string, number, ...Parameters<typeof machineWith>]>([
  [
    "the lowest limit among a cgroup's ancestors, and not a sibling's",
    3,
    ["0::/a/b/c/d"],
    [unified()],
    {
      "a/cpu.max": "800000 100000",
      "a/b/cpu.max": "300000 100000",
      "a/b/c/cpu.max": "max 100000",
      "a/b/other/cpu.max": "100000 100000",
    },
  ],
  [
    "version 1, beside a version 2 that has no controllers",
    2,
    ["4:cpuset:/other", "3:cpu,cpuacct:/pods/job:cri:1", "0::/other"],
    [unified("/", `${TOP}/unified`), legacy("cpuset"), legacy("cpu,cpuacct")],
    {
      ...cfs("cpu,cpuacct", -1),
      ...cfs("cpu,cpuacct/other", 100_000),
      ...cfs("cpu,cpuacct/pods", 400_000),
      ...cfs("cpu,cpuacct/pods/job:cri:1", 75_000, 50_000),
    },
  ],
  [
    "a container's own, with no cgroup namespace",
    5,
    ["2:cpu:/docker/1"],
    [legacy("cpu", "/docker/1")],
    cfs("cpu", 5e5),
  ],
  [
    "one within such a container, whose name the mount table escapes",
    2,
    ["0::/my\\x2dpod/job"],
    [unified(), unified("/my\\134x2dpod")],
    { "cpu.max": "400000 100000", "job/cpu.max": "200000 100000" },
  ],
  ["none from a mount of another cgroup", NONE, ["2:cpu:/docker/12"], [legacy("cpu", "/docker/1")], cfs("cpu", 5e5)],
  ["none from a namespace that the process is outside", NONE, ["0::/../job"], [unified()], { "cpu.max": "1 1" }],
  ["none where no cgroups are mounted", NONE, ["0::/job"], [], {}],
])("the quota is %s", (_name, cpus, ...layout) => {
  expect(cpuQuota(machineWith(...layout))).toBe(cpus);
});

test("ONNX Runtime gets no more threads than the quota allows", () => {
  expect(threadCount({ OMP_NUM_THREADS: "8" }, inContainer("50000 100000"))).toBe(1);
});

test("a job's libraries get no more threads than the quota allows, and keep a lower setting", async () => {
  const machine = inContainer("250000 100000", { MKL_NUM_THREADS: "2", BLIS_NUM_THREADS: "4" });
  const devices = [0, 1, 2, 3].map((number) => ({ model: "CPU core", nodes: [], cpus: [number] }));
  const attachment = await cpu.attach(machine, { devices, all: devices, isolated: false, joinSlice: false });
  expect(attachment).toMatchObject({
    env: { OMP_NUM_THREADS: "3", MKL_NUM_THREADS: "2", BLIS_NUM_THREADS: "3" },
    cpus: [0, 1, 2, 3],
  });
});
