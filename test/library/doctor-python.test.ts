import { appendFileSync, rmSync, symlinkSync, truncateSync, writeFileSync } from "node:fs";
import { describe, expect, test } from "vitest";
import type { Diagnosis } from "../../src/index.js";
import { type Alarm, alarmsOf, matching, outcomesOf, Patient, withJax } from "../support/doctor.js";
import { addGpus, NVML_STAND_IN } from "../support/extra-devices.js";
import type { Venv } from "../support/venv.js";

describe("on a TPU host", () => {
  type Case = [title: string, build: (venv: Venv) => unknown, alarm: Alarm, outcomes: Record<string, string>];
  const jax = (venv: Venv) => venv.addJax().addLibtpu();

  test.each<[string, (venv: Venv) => unknown, Record<string, string>]>([
    ["JAX", jax, { jax: "runs" }],
    ["torch_xla", (venv) => venv.addTorchXla().addLibtpu("0.0.21"), { "torch.xla": "runs" }],
    [
      "TorchTPU",
      (venv) =>
        venv
          .add("torch-tpu", "0.2.0", { requires: ["libtpu>=0.0.50", "torch>=2.9"] })
          .addTorch()
          .addLibtpu("0.0.55"),
      { "torch.tpu": "runs" },
    ],
    ["JAX beside TensorFlow for the CPU", (venv) => jax(venv).add("tensorflow-cpu", "2.20.0"), { jax: "runs" }],
    [
      "a requirement that is for another platform",
      (venv) => venv.add("jax", "0.10.2", { requires: ['colorama; os_name == "nt"'] }).addLibtpu(),
      { jax: "runs" },
    ],
  ])("a sound %s raises no alarm", async (_title, build, outcomes) => {
    const patient = new Patient("v6e-4");
    build(patient.venv);
    expect(outcomesOf(await patient.expectHealthy())).toEqual(outcomes);
  });

  test.each<Case>([
    [
      "plain JAX",
      (venv) => venv.addJax(),
      ["fail", "jax.libtpu", /without libtpu/, /^\S+venv\/bin\/python -m pip install -U 'jax\[tpu\]'$/],
      { jax: "falls-back" },
    ],
    [
      "torch_xla with no libtpu",
      (venv) => venv.addTorchXla(),
      ["fail", "torch.xla.libtpu", /without libtpu/, /pip install 'torch_xla\[tpu\]'/],
      { "torch.xla": "falls-back" },
    ],
    [
      "a JAX that expects the system's libtpu",
      (venv) => venv.addJax("0.2.16").addLibtpu(),
      ["fail", "jax.libtpu", /so old/, /install -U.*\nOr set TPU_LIBRARY_PATH/],
      { jax: "falls-back" },
    ],
    [
      "an older libtpu than the pin",
      (venv) => venv.addJax().addLibtpu("0.0.17"),
      ["fail", "jax.libtpu", /jax 0.10.2 needs libtpu==0.0.42.\*, but libtpu 0.0.17/, /install 'libtpu==0.0.42.\*'$/],
      { jax: "fails" },
    ],
    [
      "a nightly, which only sorts as newer",
      (venv) => venv.addJax().addLibtpu("0.1.dev20240801", "libtpu-nightly"),
      ["fail", "jax.libtpu", /libtpu-nightly 0.1.dev20240801/, /libtpu==0.0.42/],
      { jax: "fails" },
    ],
    [
      "a newer libtpu than the pin",
      (venv) => venv.addJax().addLibtpu("0.0.55"),
      ["warn", "jax.libtpu", /often works/, /libtpu==0.0.42/],
      { jax: "runs" },
    ],
    [
      "two frameworks that pin different libtpus",
      (venv) => venv.addJax().addTorchXla().addLibtpu("0.0.21"),
      [
        "fail",
        "jax.libtpu",
        /needs libtpu==0.0.42/,
        /torch-xla 2.9.0 needs libtpu==0.0.21, and no one libtpu serves both/,
      ],
      { jax: "fails", "torch.xla": "runs" },
    ],
    [
      "a libtpu package without its library",
      (venv) => rmSync(`${jax(venv).packages}/libtpu/libtpu.so`),
      ["fail", "jax.libtpu", /libtpu.so is missing/, /--force-reinstall --no-deps libtpu==0.0.42/],
      { jax: "falls-back" },
    ],
    [
      "a native library that a full disk left empty",
      (venv) => truncateSync(`${jax(venv).packages}/jaxlib/_jax.so`),
      ["fail", "jax.libraries", /_jax.so is missing or empty/, /--force-reinstall --no-deps jaxlib==0.10.2/],
      { jax: "fails" },
    ],
    [
      "a jaxlib of another release",
      (venv) =>
        venv
          .add("jax", "0.10.2", { requires: ["jaxlib (>=0.10.1,<=0.10.2)"] })
          .add("jaxlib", "0.9.0")
          .addLibtpu(),
      ["fail", "jax.requirements", /needs jaxlib>=0.10.1,<=0.10.2, but 0.9.0/, /install 'jaxlib>=0.10.1,<=0.10.2'/],
      { jax: "fails" },
    ],
    [
      "a missing requirement",
      (venv) => venv.add("jax", "0.10.2", { requires: ["ML_dtypes>=0.5"] }).addLibtpu(),
      ["fail", "jax.requirements", /ml-dtypes>=0.5, but none/, /install 'ml-dtypes>=0.5'/],
      { jax: "fails" },
    ],
    [
      "a Python that is too old",
      (venv) => venv.add("jax", "9.0", { headers: "Requires-Python: >=3.99\n" }).addLibtpu(),
      ["fail", "jax.requirements", /needs Python >=3.99/, /virtual environment/],
      { jax: "fails" },
    ],
    [
      "two releases in one folder",
      (venv) => jax(venv).add("jaxlib", "0.10.2.post1"),
      ["warn", "jax.copies", /has both jaxlib/, /uninstall jaxlib/],
      { jax: "runs" },
    ],
    [
      "libtpu and its nightly together",
      (venv) => jax(venv).addLibtpu("0.1.dev20240801", "libtpu-nightly"),
      ["warn", "tpu.libtpu-copies", /both write/, /uninstall libtpu libtpu-nightly/],
      { jax: "runs" },
    ],
    [
      "TensorFlow beside JAX",
      (venv) => jax(venv).add("tensorflow", "2.20.0"),
      ["warn", "tpu.tensorflow", /load libtpu before jax/, /uninstall tensorflow && .*install tensorflow-cpu/],
      { jax: "runs" },
    ],
    [
      "torch_xla with another release's torch",
      (venv) => venv.add("torch-xla", "2.9.0").addTorch("2.11.0").addLibtpu(),
      ["fail", "torch.xla.torch", /needs torch 2.9, but 2.11.0/, /'torch==2.9.\*'/],
      { "torch.xla": "fails" },
    ],
    [
      "a torch_xla from before these chips",
      (venv) => venv.addTorchXla("2.4.0").addLibtpu("0.0.21"),
      ["fail", "torch.xla.chips", /does not know the TPU v6e/, /install -U/],
      { "torch.xla": "falls-back" },
    ],
  ])("%s", async (_title, build, alarm, outcomes) => {
    const patient = new Patient("v6e-4");
    build(patient.venv);
    expect(outcomesOf(await patient.expectAlarm(alarm))).toEqual(outcomes);
  });

  test("TorchTPU is not for a v4", async () => {
    const patient = new Patient("v4-8");
    patient.venv.add("torch-tpu", "0.2.0").addLibtpu();
    await patient.expectAlarm(["fail", "torch.tpu.chips", /needs a v5e or later/, /torch_xla/]);
  });

  test("every copy of libtpu is listed, the one that loads first", async () => {
    const patient = withJax();
    symlinkSync("usr/lib", `${patient.host.root}/lib`);
    patient.host.tree.file("/usr/local/lib/libtpu.so", "ELF");
    await patient.expectAlarm(["warn", "tpu.libtpu-copies", /2 copies.*\/usr\/local\/lib/, /TPU_LIBRARY_PATH=/]);
    rmSync(`${patient.host.root}/usr/local/lib/libtpu.so`);
    patient.host.tree.file("/usr/lib/libtpu.so", "ELF");
    patient.env = { TPU_LIBRARY_PATH: patient.host.write("libtpu.so", "ELF") };
    const summary = /3 copies.*home\/libtpu.so comes first, then \S+libtpu\/libtpu.so, \/usr\/lib\/libtpu.so$/;
    await patient.expectAlarm(["warn", "tpu.libtpu-copies", summary, /export TPU_LIBRARY_PATH=/]);
  });

  test("a copy on PYTHONPATH that hides the environment's", async () => {
    const patient = withJax();
    const folder = `${patient.host.root}/home/old`;
    patient.venv.add("jax", "0.4.30", { folder });
    await patient.expectHealthy();
    patient.env = { PYTHONPATH: folder };
    await patient.expectAlarm([
      "warn",
      "jax.copies",
      /jax 0.4.30 in \S+old is imported, and hides 0.10.2/,
      /PYTHONPATH/,
    ]);
  });

  test("an environment made by uv is given uv's commands", async () => {
    const patient = new Patient("v6e-4");
    appendFileSync(`${patient.venv.addJax().folder}/pyvenv.cfg`, "uv = 0.9.0\n");
    await patient.expectAlarm(["fail", "jax.libtpu", /without/, /^uv pip install --python \S+ -U 'jax\[tpu\]'$/]);
  });

  test("the versions are reported, so that hosts can be compared", async () => {
    const { python } = await withJax().diagnose();
    expect(python?.packages).toEqual({ jax: "0.10.2", jaxlib: "0.10.2", libtpu: "0.0.42" });
  });
});

describe("on a GPU host", () => {
  const plugin = (venv: Venv, version = "0.10.2") => venv.addJax().add("jax-cuda12-plugin", version);

  test.each<[string, (venv: Venv) => unknown, Record<string, string>, Alarm?]>([
    ["sound frameworks", (venv) => plugin(venv).addTorch(), { CUDA_VISIBLE_DEVICES: "GPU-abcdef01,GPU-abcdef00" }],
    [
      "PyTorch for the CPU",
      (venv) => venv.addTorch("2.9.0+cpu", "None"),
      {},
      ["fail", "torch.cuda.build", /without CUDA/, /--force-reinstall torch/],
    ],
    [
      "PyTorch for a newer driver",
      (venv) => venv.addTorch("2.9.0", "'13.0'"),
      {},
      ["fail", "torch.cuda.build", /needs driver 580, and the driver is 550.54/, /Upgrade the driver/],
    ],
    ["plain JAX", (venv) => venv.addJax(), {}, ["fail", "jax.cuda", /without its CUDA plugin/, /'jax\[cuda12\]'/]],
    [
      "another release's plugin",
      (venv) => plugin(venv, "0.9.0"),
      {},
      ["fail", "jax.cuda", /but 0.9.0/, /'jax\[cuda12\]==0.10.2'/],
    ],
    [
      "no visible GPU",
      (venv) => venv.addTorch(),
      { CUDA_VISIBLE_DEVICES: "" },
      ["fail", "env.cuda-selection", /hides every GPU/, /unset CUDA_VISIBLE_DEVICES/],
    ],
    [
      "a GPU that is not there",
      (venv) => venv.addTorch(),
      { CUDA_VISIBLE_DEVICES: "0,4" },
      ["warn", "env.cuda-selection", /names 4/, /unset/],
    ],
    [
      "mixed models chosen by number",
      (venv) => venv.addTorch(),
      { CUDA_VISIBLE_DEVICES: "0", STAND_IN_NVML_MIXED: "1" },
      ["warn", "env.cuda-selection", /fastest first/, /CUDA_DEVICE_ORDER=PCI_BUS_ID/],
    ],
  ])("%s", async (_title, build, env, alarm) => {
    const { host, venv } = new Patient("cpu");
    addGpus(host, 2);
    host.tree.file("/sys/module/nvidia/version", "550.54\n");
    build(venv);
    const args = `doctor --skip storage --python ${venv.python}`;
    const diagnosis = await host.json<Diagnosis>(args, { env: { ...NVML_STAND_IN, ...env } });
    expect(alarmsOf(diagnosis)).toMatchObject(alarm ? [matching(alarm)] : []);
    expect(new Set(Object.values(outcomesOf(diagnosis)))).toEqual(
      new Set([alarm?.[0] === "fail" ? "falls-back" : "runs"]),
    );
  });
});

test("veda-pytorch needs AVEO, which no wheel holds", async () => {
  const patient = new Patient("ve3");
  patient.venv.add("veda-pytorch", "14.1.1", { requires: ["veda (>= 2.3.0, < 3)"] }).add("veda", "2.3.1");
  await patient.expectAlarm(["fail", "torch.ve.aveo", /libveo.so.1/, /veoffload-aveo/]);
  patient.host.tree.file("/opt/nec/ve/veos/lib64/libveo.so.1", "ELF");
  expect(outcomesOf(await patient.expectHealthy())).toEqual({ "torch.ve": "runs" });
});

describe("the interpreter", () => {
  test("is the active environment's, unless one is named", async () => {
    const patient = withJax();
    patient.env = { VIRTUAL_ENV: patient.venv.folder };
    expect((await patient.expectHealthy({ python: undefined })).python?.path).toBe(patient.venv.python);
  });

  test("may print as it starts", async () => {
    const patient = withJax();
    writeFileSync(`${patient.venv.packages}/noisy.pth`, "import sys; sys.stdout.write('hello')\n");
    expect(outcomesOf(await patient.expectHealthy())).toEqual({ jax: "runs" });
  });

  test.each([
    ["missing", undefined, /command not found/],
    ["not executable", "", /cannot be executed/],
    ["no Python", "#!/bin/sh\necho hello", /is not a working Python 3$/],
    ["broken", "#!/bin/sh\necho 'Fatal Python error: no encodings' >&2; exit 1", /ended with 1: Fatal Python error/],
    ["hanging", "#!/bin/sh\nsleep 60", /did not answer within 5s/],
  ])("that is %s is one finding, and the host is still checked", async (_title, script, summary) => {
    const patient = new Patient("v6e-4");
    const python =
      script === undefined ? "/no/such/python" : patient.host.write("python", script, script ? 0o755 : 0o644);
    const { checks } = await patient.expectAlarm(["fail", "env.python", summary, /--python PATH/], { python });
    expect(checks).toContainEqual(expect.objectContaining({ id: "tpu.nodes", status: "pass" }));
    await expect.poll(() => patient.host.processes()).toEqual([]);
  });
});

describe("the probe", () => {
  /** Just enough of qbruntime for the probe, which then does as the test says. */
  function withRuntime(body: string): Patient {
    const patient = new Patient("aries");
    const code = `import os, time\ndef Accelerator(number):\n    ${body}\n`;
    patient.venv.add("mobilint-qb-runtime", "1.5.0", { files: { "qbruntime/__init__.py": code } });
    return patient;
  }

  test("runs under a lease, and only when it is asked for", async () => {
    const patient = withRuntime("assert os.environ['QBRUNTIME_VISIBLE_DEVICES'] == '1'");
    await patient.host.occupy("");
    const probeOf = async (probe: boolean) =>
      (await patient.diagnose({ probe, only: ["mblt.qbruntime.probe"] })).checks;
    expect(await probeOf(false)).toEqual([]);
    expect(await probeOf(true)).toMatchObject([{ status: "pass", summary: expect.stringContaining("opened mblt:1") }]);
  });

  test.each<[string, RegExp, RegExp]>([
    ["os.abort()", /crashed with SIGABRT on mblt:0/, /chipmux run --kind mblt -- /],
    ["time.sleep(60)", /hung for 2s/, /chipmux run/],
    ["raise RuntimeError('Acc_DeviceNotFound')", /exit code 1 .* found no NPU/, /Count from 0/],
  ])("turns %s into a finding, and leaves nothing", async (body, summary, fix) => {
    const patient = withRuntime(body);
    const probeTimeout = body.includes("sleep") ? "2s" : "1m";
    const diagnosis = await patient.expectAlarm(["fail", "mblt.qbruntime.probe", summary, fix], {
      probe: true,
      probeTimeout,
    });
    expect(outcomesOf(diagnosis)).toEqual({ "mblt.qbruntime": "fails" });
    expect([(await patient.host.queue()).leases, patient.host.processes()]).toEqual([[], []]);
  });

  test("does not wait for a device", async () => {
    const patient = withRuntime("pass");
    await patient.host.occupy("--chips all");
    await patient.expectAlarm(["warn", "mblt.qbruntime.probe", /was not probed/, /Wait your turn/], {
      probe: true,
      only: ["mblt.qbruntime"],
    });
  });
});
