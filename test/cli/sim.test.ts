import { existsSync, readFileSync } from "node:fs";
import { resolve } from "node:path";
import { describe, expect, test } from "vitest";
import type { DeviceList } from "../../src/index.js";
import { bubblewrap, ordinaryUser, testWith } from "../support/abilities.js";
import { expectRefusal, simulate } from "../support/host.js";
import { isRunning } from "../support/process.js";

describe("sim", () => {
  test("runs a command on the host, passes on its exit code and cleans up", async () => {
    const host = simulate("cpu");
    const script =
      "echo $CHIPMUX_ROOT; chipmux hold >/dev/null; chipmux run -n 2 printenv CHIPMUX_DEVICES TPU_ACCELERATOR_TYPE; exit 9";
    const { code, stdout } = await host.chipmux("sim V4-8", ["sh", "-c", script], {
      env: { TPU_ACCELERATOR_TYPE: "v6e-8" },
    });
    const [root = "", ...rest] = stdout.trim().split("\n");
    expect([code, rest, existsSync(root), host.processes()]).toEqual([9, ["tpu:0,tpu:1", "v4-8"], false, []]);
  });

  test("--dir keeps the host, and overwrites nothing", async () => {
    const host = simulate("cpu");
    const { root } = await host.json("sim v5p-32 --worker 3 --dir kept");
    expect((await host.ls({ env: { CHIPMUX_ROOT: root } })).slice).toMatchObject({ hosts: 4, workerId: 3 });
    expect((await host.json("sim v5p-32 --worker 3 --dir kept")).root).toBe(root);
    expectRefusal(await host.chipmux("sim ve --dir kept"), 2, /not empty/);
  });

  testWith(bubblewrap)("--mount puts it at the real paths, with no network", async () => {
    const script =
      "ls /dev/vfio | wc -l; grep -c : /proc/net/dev; cat /sys/bus/pci/devices/*04.0/device; chipmux run ls /dev/vfio/9";
    const { stdout } = await simulate("cpu").chipmux("sim v5e-4 --mount", ["sh", "-c", script]);
    const interfaces = (
      await simulate("cpu")
        .spawn(["bwrap", "--dev-bind", "/", "/", "--unshare-net", "grep", "-c", ":", "/proc/net/dev"])
        .finish()
    ).stdout;
    expect(stdout).toBe(`5\n${interfaces}0x0063\n/dev/vfio/9\n`);
  });

  testWith(bubblewrap)("--mount brings VEOS's sockets too, so the doctor finds the cards healthy", async () => {
    const { stdout } = await simulate("cpu").chipmux("sim ve --mount", ["chipmux", "doctor", "--only", "ve.veos"]);
    expect(stdout).toMatch(/All clear/);
  });
});

describe("capture", () => {
  const comparable = ({ devices, slice }: DeviceList) => ({ devices, slice });

  test.each(["7x", "v4-32", "ve", "regulus", "mixed", "broken"])("a replay of %s lists the same", async (profile) => {
    const host = simulate(profile);
    const as = ordinaryUser;
    await host.chipmux("capture host.json", [], as);
    expect(comparable(await host.json("sim host.json", as))).toEqual(comparable(await host.ls(as)));
  });

  test("keeps the holders, but nothing private, and a replay cannot signal them", async () => {
    const host = simulate("mixed");
    host.tree.file("/etc/tpu/tpu-env", "ACCELERATOR_TYPE: 'v5e-4'\nCONSUMER_PROJECT_ID: 'secret'\nsecret\n");
    host.tree.attributes("/sys/class/ve/ve0", { serial: "secret" });
    const holder = host.spawn(["/bin/sh", "-c", 'exec 3<"$0"; echo opened; read secret', `${host.root}/dev/vfio/2`]);
    await holder.shows(/opened/);
    await host.occupy("--kind ve --note secret");
    await host.chipmux("capture", [], { env: { TPU_WORKER_HOSTNAMES: "secret" } });
    expect(readFileSync(`${host.root}/home/chipmux-capture.json`, "utf8")).not.toMatch(/secret|\/home/);

    const { devices } = await host.json<DeviceList>("sim chipmux-capture.json");
    expect(devices[1]).toMatchObject({ state: "busy", holders: [{ pid: holder.pid, command: "sh" }] });
    expectRefusal(
      await host.chipmux("sim chipmux-capture.json", "chipmux free tpu:1 --yes".split(" ")),
      2,
      /part of a capture/,
    );
    expect(isRunning(holder.pid)).toBe(true);
    expectRefusal(await host.chipmux("capture"), 1, /exists already/);
  });

  test("a capture in version 1 opens whole", async () => {
    const path = resolve("test/fixtures/capture-1.json");
    const { listing } = JSON.parse(readFileSync(path, "utf8"));
    expect(await simulate("cpu").json(`sim ${path}`)).toMatchObject({
      slice: listing.slice,
      devices: listing.devices.map(({ holders, details: _, ...rest }: DeviceList["devices"][0]) => ({
        ...rest,
        holders: holders.map(({ pid }) => ({ pid })),
      })),
    });
  });

  const file = { type: "file", text: "x" };
  test.each([
    [{ "/../escape": file }, /not a path/],
    [{ "/run/bin/chipmux": file }, /not a path/],
    [{ "/sys": { type: "link", target: "/etc" } }, /leads out/],
    [{ "/sys/a": { type: "link", target: "../../.." } }, /leads out/],
    [{ "/a": { type: "link", target: "run" }, "/a/bin/chipmux": file }, /beneath a file or a link/],
  ])("a hostile capture is refused: %j", async (entries, message) => {
    const host = simulate("cpu");
    host.write(
      "bad.json",
      JSON.stringify({ format: "chipmux-capture", version: 1, chipmux: "0", entries, listing: {} }),
    );
    expectRefusal(await host.chipmux("sim bad.json"), 1, message);
  });
});
