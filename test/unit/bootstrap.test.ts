import { readFileSync } from "node:fs";
import fc from "fast-check";
import { expect, test } from "vitest";
import { range } from "../../src/common/collections.js";
import { liveProcesses } from "../../src/host/processes.js";
import { onEvery } from "../../src/slice/bootstrap/every-host.js";
import { LocalNode } from "../../src/slice/bootstrap/host/local-node.js";
import { asOnHosts } from "../../src/slice/bootstrap/remembered.js";
import { sshRemote } from "../../src/slice/bootstrap/remote.js";
import { arrangeSlices, checkAlike, type Inspected } from "../../src/slice/bootstrap/slices.js";
import { recallCluster } from "../../src/slice/ray/remembered.js";
import { expectRefusal, simulate } from "../support/host.js";
import { isRunning } from "../support/process.js";

function host(number: number, workerId?: number, changes: Partial<Inspected> = {}): Inspected {
  const slice = workerId === undefined ? undefined : { type: "v6e-16", hosts: 4, workerId };
  const versions = { ray: "2.61.0", python: "3.11.2" };
  return {
    remote: sshRemote(`h${number}`),
    address: `192.0.2.${number}`,
    chips: 4,
    python: "python3",
    slice,
    versions,
    warnings: [],
    ...changes,
  };
}

test("hosts get their own places, in whatever order a slice's are named", () => {
  const order = fc.shuffledSubarray(range(4), { minLength: 4 });
  const places = (first: number[], second: number[]) =>
    arrangeSlices([...first.map((id) => host(10 + id, id)), ...second.map((id) => host(20 + id, id))], {}).map(
      ({ remote, identity }) => `${remote.name} ${identity.sliceName} ${identity.workerId} ${identity.topology}`,
    );
  const expected = [10, 20].flatMap((base) => range(4).map((id) => `h${base + id} slice-192-0-2-${base} ${id} 4x4`));
  fc.assert(
    fc.property(order, order, (first, second) => void expect(places(first, second)).toEqual(expected)),
    { seed: 1 },
  );
});

test("hosts that do not know their place are taken in order, however many chips each has", () => {
  const workers = arrangeSlices(
    range(4).map((number) => host(number)),
    { type: "v5e-8" },
  );
  expect(workers.map(({ identity }) => identity.workerId)).toEqual([0, 1, 0, 1]);
  expect(() => arrangeSlices([host(1)], {})).toThrow("h1 does not know its slice's type");
});

test("anything but whole slices of like hosts is refused", () => {
  const whole = range(4).map((id) => host(id, id));
  expect(() => arrangeSlices([...whole.slice(0, 3), host(9, 2)], {})).toThrow("worker 3 was not named");
  expect(() => arrangeSlices([host(9, 0, { chips: 0 })], {})).toThrow("h9 has no TPU");
  const odd = host(9, 3, { versions: { ray: "2.61.0", python: "3.11.9" } });
  expect(() => checkAlike(host(0), [...whole, odd])).toThrow("h9 has Ray 2.61.0 on Python 3.11.9, but h0 has");
  expect(() => checkAlike(host(0), [...whole, host(9, 0, { address: "192.0.2.1" })])).toThrow("h1 and h9 are both");
});

test("every host is tried before a failure is reported", async () => {
  const tried: number[] = [];
  const act = async (number: number) => {
    tried.push(number);
    if (number % 20 === 0) throw new Error("lost");
  };
  await expect(onEvery(range(50), act)).rejects.toThrow("lost (and 2 other hosts failed)");
  expect(tried).toEqual(range(50));
});

test("a node's record names a process only by its start time in this boot", async () => {
  const machine = simulate("cpu");
  const { pid } = machine.spawn(["cat"]);
  const sample = JSON.parse(readFileSync("test/fixtures/ray-node-1.json", "utf8"));
  const stop = (bootId: string | undefined, startTick: number | undefined) => {
    machine.write("worker.json", JSON.stringify({ ...sample, bootId, processes: [{ pid, startTick }] }));
    return new LocalNode(`${machine.root}/home`, "worker").stop();
  };
  const [bootId, startTick] = [
    liveProcesses.read("sys/kernel/random/boot_id")?.trim(),
    liveProcesses.stat(pid)?.startTick,
  ];
  await stop("another", startTick);
  await stop(bootId, 1);
  expect(isRunning(pid)).toBe(true);
  await stop(bootId, startTick);
  expect(isRunning(pid)).toBe(false);
});

test("a cluster that was remembered in format 1 can be read", () => {
  const machine = simulate("cpu");
  machine.write("chipmux/cluster.json", readFileSync("test/fixtures/cluster-on-hosts-1.json"));
  expect(asOnHosts(recallCluster({ XDG_STATE_HOME: `${machine.root}/home` }))?.workers[0]?.address).toBe("192.0.2.10");
});

test("up refuses a list that names no host", async () => {
  const machine = simulate("cpu");
  expectRefusal(await machine.chipmux("slice up"), 2, /needs one of/);
  expectRefusal(await machine.chipmux("slice up --hosts ,"), 2, /--hosts is empty/);
  expectRefusal(await machine.chipmux("slice up --hosts=-v"), 2, /is not a host/);
});
