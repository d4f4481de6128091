import { existsSync } from "node:fs";
import { describe, expect, test } from "vitest";
import { bubblewrap, testWith } from "../support/abilities.js";
import { NVML_STAND_IN } from "../support/extra-devices.js";
import { expectRefusal, simulate } from "../support/host.js";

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

describe("a simulated NVIDIA host", () => {
  test("leases GPUs by number, has no readings, and shows who has one open", async () => {
    const host = simulate("h100");
    const { pid } = await host.open("/dev/nvidia0");
    const { devices, warnings } = await host.ls();
    expect(warnings).toEqual([]);
    expect(devices.map(({ readings }) => readings)).toEqual(Array(8).fill({}));
    expect(devices[7]).toMatchObject({ model: "NVIDIA H100 80GB HBM3", memoryTotalBytes: 81_559 * 2 ** 20 });
    expect(devices.flatMap(({ holders }) => holders)).toEqual([expect.objectContaining({ pid })]);
    expect(devices[0]?.state).toBe("busy");
    expect(devices[0]?.holders[0]).not.toHaveProperty("memoryUsedBytes");
    expect((await host.jobEnv("--chips 4")).CUDA_VISIBLE_DEVICES).toBe("4,5,6,7");
    expect((await host.json("free cuda:0 --yes")).stopped).toMatchObject([{ pid }]);
    expect(await host.json("doctor --only cuda")).toMatchObject({ ok: true });
  });

  test("hides the machine's own driver and selection, from chipmux and from jobs", async () => {
    const load = ["python3", "-c", "import ctypes; ctypes.CDLL('libcuda.so.1')"];
    const host = simulate("cpu");
    const as = { env: { ...NVML_STAND_IN, CUDA_VISIBLE_DEVICES: "1" } };
    expect((await host.spawn(load, as).finish()).code).toBe(0);
    const script = 'chipmux ls; chipmux run -n all printenv CUDA_VISIBLE_DEVICES; chipmux run -- "$@"';
    const { stdout, stderr } = await host.chipmux("sim rtx4090", ["sh", "-c", script, "sh", ...load], as);
    expect(stdout).toMatch(/cuda:1 +NVIDIA GeForce RTX 4090 .*\n0,1\n$/);
    expect(stderr).toMatch(/OSError: .*libcuda/);
  });
});
