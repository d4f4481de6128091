import { expect, test } from "vitest";
import { expectRefusal } from "../support/host.js";
import { chipmux, firstGpu, json, nvidiaSmi, PYTHON, start } from "./real-host.js";

const MIB = 2 ** 20;
const RUN = "run --devices cuda:0 --no-wait";

const TAKE_A_GIB = [
  PYTHON,
  "-c",
  `import os, sys, torch
kept = torch.ones(2**28, device="cuda")
print(f"{os.getpid()} on GPU-{torch.cuda.get_device_properties(0).uuid} of {torch.cuda.device_count()}.", flush=True)
sys.stdin.read()`,
];
const TAKEN = /(\d+) on (\S+) of (\d+)\./;

test("a GPU is listed as nvidia-smi lists it", async () => {
  const [model, uuid, bus, total, celsius] = nvidiaSmi("gpu=name,uuid,pci.bus_id,memory.total,temperature.gpu");
  const gpu = await firstGpu();
  expect(gpu).toMatchObject({
    id: "cuda:0",
    model,
    pci: bus?.slice(4).toLowerCase(),
    state: "free",
    details: { uuid },
  });
  expect(Math.abs(gpu.memoryTotalBytes / MIB - Number(total))).toBeLessThan(1);
  expect(Math.abs(gpu.readings.temperatureCelsius - Number(celsius))).toBeLessThan(10);
  expect(Math.abs(gpu.readings.memoryUsedBytes / MIB - Number(nvidiaSmi("gpu=memory.used")))).toBeLessThan(16);
});

test("a process with no lease makes it busy, and is shown with its memory", async () => {
  const stranger = start(TAKE_A_GIB, { CUDA_VISIBLE_DEVICES: nvidiaSmi("gpu=uuid")[0] });
  const [, pid] = await stranger.shows(TAKEN);
  const { state, holders } = await firstGpu();
  expect({ state, holders }).toMatchObject({ state: "busy", holders: [{ pid: Number(pid) }] });
  expect(Math.abs(holders[0].memoryUsedBytes / MIB - Number(nvidiaSmi("compute-apps=used_memory")))).toBeLessThan(16);
  expectRefusal(await chipmux(RUN, ["true"]).finish(), 75, new RegExp(`${pid}`));
  await stranger.finish();
  expect((await firstGpu()).state).toBe("free");
});

test.each(["", " --isolate"])("PyTorch gets the leased GPU and no other, with run%s", async (flag) => {
  const job = chipmux(`${RUN} --require-use 15s${flag}`, TAKE_A_GIB);
  const [, , uuid, count] = await job.shows(TAKEN);
  expect([uuid, count]).toEqual([nvidiaSmi("gpu=uuid")[0], "1"]);
  expect((await firstGpu()).state).toBe("leased");
  expect(await job.finish()).toMatchObject({ code: 0 });
  expect((await firstGpu()).state).toBe("free");
});

test("the job's number is the GPU that was leased, and an inherited selection is obeyed", async () => {
  const [uuid] = nvidiaSmi("gpu=uuid");
  const print = ["printenv", "CUDA_VISIBLE_DEVICES"];
  expect(await chipmux(RUN, print, { CUDA_VISIBLE_DEVICES: uuid }).finish()).toMatchObject({ code: 0, stdout: "0\n" });
  expectRefusal(await chipmux(RUN, print, { CUDA_VISIBLE_DEVICES: "" }).finish(), 2, /CUDA_VISIBLE_DEVICES/);
});

test("JAX computes on it under a lease, though the shell asks for the CPU", async () => {
  const script = "import jax; print(jax.numpy.ones(3).sum().device)";
  const job = chipmux(RUN, [PYTHON, "-c", script], { JAX_PLATFORMS: "cpu" });
  expect(await job.finish()).toMatchObject({ code: 0, stdout: "cuda:0\n" });
});

test("the doctor's probes pass for both frameworks", async () => {
  const { checks, verdicts } = await json("doctor --kind cuda --probe --skip storage");
  expect(checks.filter(({ status }: { status: string }) => status === "fail")).toEqual([]);
  expect(checks.filter(({ id }: { id: string }) => id.endsWith("probe"))).toMatchObject([
    { status: "pass" },
    { status: "pass" },
  ]);
  expect(verdicts).toMatchObject([{ outcome: "runs" }, { outcome: "runs" }]);
});

test("the doctor explains PyTorch's own error when the GPU is hidden", async () => {
  const hidden = { CUDA_VISIBLE_DEVICES: "" };
  const { stderr } = await start(TAKE_A_GIB, hidden).finish();
  const doctor = chipmux("doctor --kind cuda --explain", [], hidden);
  doctor.type(stderr);
  expect(await doctor.finish()).toMatchObject({ code: 1, stdout: expect.stringMatching(/hides every GPU/) });
});
