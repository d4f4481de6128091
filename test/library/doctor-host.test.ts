import { chmodSync, chownSync, rmSync } from "node:fs";
import { describe, expect, test } from "vitest";
import type { Diagnosis } from "../../src/index.js";
import { ADA, BOB, testWith, twoUsers } from "../support/abilities.js";
import {
  type Alarm,
  alarmsOf,
  matching,
  OF_THE_REAL_MACHINE,
  outcomesOf,
  Patient,
  withJax,
} from "../support/doctor.js";
import { ARIES_STAND_IN, addFpgas, addGpus, FPGA_PLUGIN, NVML_STAND_IN } from "../support/extra-devices.js";
import { type As, CHIPMUX, simulate, type TestHost } from "../support/host.js";

const VFIO_NODES = ["/dev/vfio/9", "/dev/vfio/2", "/dev/vfio/11", "/dev/vfio/10"];
const HOST_ONLY = `doctor --skip env.python,${OF_THE_REAL_MACHINE}`;

/** In a process of its own, for another user or a preloaded stand-in. */
async function alarmsAs(host: TestHost, as: As, args = HOST_ONLY) {
  return alarmsOf(await host.json<Diagnosis>(args, as));
}

function unbind({ root }: TestHost, addresses: string[]): void {
  for (const address of addresses) rmSync(`${root}/sys/bus/pci/devices/0000:${address}/driver`);
}

describe("a TPU that is busy", () => {
  test("names a live holder, skips its lock, and advises no reinstall", async () => {
    const patient = withJax();
    await patient.expectHealthy();
    const holder = await patient.host.open("/dev/vfio/9");
    await patient.host.lockLibtpu(0o666);
    const summary = new RegExp(`pid ${holder.pid} \\(\\w+, \\d+s old: cat\\) has tpu:0$`);
    const diagnosis = await patient.expectAlarm([
      "fail",
      "tpu.holders",
      summary,
      /3 that are free\n.*chipmux free tpu:0$/,
    ]);
    expect(diagnosis.checks).toContainEqual(
      expect.objectContaining({ id: "tpu.lock", status: "skip", cause: "tpu.holders" }),
    );
    expect(outcomesOf(diagnosis)).toEqual({ jax: "fails" });
    expect(JSON.stringify(diagnosis)).not.toMatch(/pip install/);
  });

  test("is no obstacle to a program that selects other chips", async () => {
    const patient = withJax();
    await patient.host.open("/dev/vfio/9");
    patient.env = { TPU_VISIBLE_CHIPS: "0" };
    await patient.expectHealthy();
  });

  test("names the holder of a lock that has no node open, and warns against deleting it", async () => {
    const patient = withJax();
    patient.host.tree.file("/tmp/libtpu_lockfile", "", 0o666);
    await patient.expectHealthy();
    const { pid } = await patient.host.lockLibtpu(0o666);
    await patient.expectAlarm([
      "fail",
      "tpu.lock",
      new RegExp(`held by pid ${pid}`),
      /kill \d+\nDeleting .* only remove the guard/,
    ]);
    patient.env = { ALLOW_MULTIPLE_LIBTPU_LOAD: "1" };
    await patient.expectHealthy();
  });

  testWith(twoUsers)("tells another user's stale lock from a live one", async () => {
    const host = simulate("v6e-4");
    expect(await alarmsAs(host, { uid: ADA })).toEqual([]);
    const holder = await host.lockLibtpu(0o600, { uid: BOB });
    chownSync(`${host.root}/tmp/libtpu_lockfile`, BOB, BOB);
    const live: Alarm = ["fail", "tpu.holders", new RegExp(`pid ${holder.pid} \\(${BOB}`), /sudo chipmux free/];
    expect(await alarmsAs(host, { uid: ADA })).toMatchObject([matching(live)]);
    await holder.finish();
    const stale: Alarm = [
      "fail",
      "tpu.lock",
      new RegExp(`is ${BOB}'s|stale: it was left by ${BOB}`),
      /sudo rm \/tmp\/libtpu_lockfile/,
    ];
    expect(await alarmsAs(host, { uid: ADA })).toMatchObject([matching(stale)]);
  });

  test("calls workers that outlived their parent leftovers, and stops only those", async () => {
    const patient = withJax("v4-8");
    await patient.expectHealthy();
    await patient.host.spawn(["sh", "-c", 'exec 3<"$0"; sleep 60 >/dev/null 2>&1 &', `${patient.host.root}/dev/accel1`])
      .done;
    await patient.expectAlarm(["fail", "tpu.holders", /sleep 60\) has tpu:1/, /chipmux free tpu:1\b/]);
  });

  test("tells a worker that its own parent has the chips", async () => {
    const host = simulate("v6e-4");
    const under = async (prelude: string) => {
      const script = `${prelude} "$@" 3<&-; true`;
      const { stdout } = await host.spawn([
        "sh",
        "-c",
        script,
        `${host.root}/dev/vfio/9`,
        ...CHIPMUX,
        ...HOST_ONLY.split(" "),
        "--json",
      ]).done;
      return alarmsOf(JSON.parse(stdout));
    };
    expect(await under("")).toEqual([]);
    expect(await under('exec 3<"$0";')).toMatchObject([
      matching(["fail", "tpu.holders", /started this one/, /Move the device calls out of that parent/]),
    ]);
  });

  test("offers a lease where one process has taken every chip", async () => {
    const patient = withJax();
    const others = VFIO_NODES.slice(1).map((node, index) => `exec ${4 + index}<${patient.host.root}${node};`);
    await patient.host.open("/dev/vfio/9", {}, others.join(""));
    await patient.expectAlarm([
      "fail",
      "tpu.holders",
      /has tpu:0,tpu:1,tpu:2,tpu:3$/,
      /takes every device unless told.*chipmux run/,
    ]);
  });

  test("by a lease is no failure, and inside the lease no alarm", async () => {
    const patient = withJax();
    await patient.host.occupy("--chips 2");
    const outside = await patient.expectAlarm(["warn", "tpu.holders", /tpu:0,tpu:1: leased by/, /chipmux run/]);
    expect(outcomesOf(outside)).toEqual({ jax: "needs-lease" });
    const doctor = [
      ...CHIPMUX,
      "doctor",
      "--json",
      "--python",
      patient.venv.folder,
      "--skip",
      `${OF_THE_REAL_MACHINE}`,
    ];
    const inside: Diagnosis = JSON.parse((await patient.host.chipmux("run --chips 2", doctor)).stdout);
    expect([alarmsOf(inside), outcomesOf(inside)]).toEqual([[], { jax: "runs" }]);
  });
});

describe("what is counted as a TPU", () => {
  test.each([
    ["mixed", "4 × TPU v5e, 2 × NEC VE10B, 2 × Mobilint ARIES MLA100"],
    ["v4-8", "4 × TPU v4"],
    ["7x", "4 × TPU 7x"],
    ["regulus", "1 × Mobilint REGULUS, 1 × Mobilint REGULUS USB"],
    ["cpu", "This host has no accelerator, so programs run on the CPU"],
  ])("a healthy %s host raises no alarm", async (profile, summary) => {
    expect((await new Patient(profile).expectHealthy()).checks[0]).toEqual({
      id: "host.devices",
      status: "pass",
      summary,
    });
  });

  test("a network card under VFIO and a Gaudi earn no TPU advice", async () => {
    const patient = new Patient("cpu");
    patient.host.tree.pciFunction({
      address: "c0:00.0",
      vendorId: 0x15b3,
      deviceId: 1,
      classCode: 0,
      driver: "vfio-pci",
      iommuGroup: 1,
    });
    for (const node of ["/dev/vfio/1", "/dev/vfio/vfio", "/dev/accel/accel0"]) patient.host.tree.node(node);
    patient.venv.addJax();
    const { checks, verdicts } = await patient.expectHealthy();
    expect(JSON.stringify(checks)).not.toMatch(/\btpu\b|libtpu/i);
    expect(verdicts).toMatchObject([{ kind: "cpu", summary: "JAX 0.10.2 will use the CPU" }]);
    await patient.expectAlarm(["fail", "host.devices", /no TPU device/, /chipmux ls/], { kind: "TPU" });
  });
});

describe("a host that is not ready", () => {
  test("with the wrong image is told so, and is given no pip command", async () => {
    const patient = new Patient("v6e-4");
    patient.venv.addJax();
    unbind(patient.host, ["00:04.0", "00:05.0", "00:06.0", "00:07.0"]);
    rmSync(`${patient.host.root}/dev/vfio`, { recursive: true });
    const { checks } = await patient.expectAlarm([
      "fail",
      "tpu.driver",
      /no driver is bound/,
      /pip will not help.*v2-alpha-tpuv6e/,
    ]);
    const skipped = checks.filter(({ cause }) => cause === "tpu.driver").map(({ id }) => id);
    expect(skipped).toEqual(expect.arrayContaining(["tpu.nodes", "tpu.holders", "tpu.lock", "jax.libtpu"]));
  });

  test("with a node missing", async () => {
    const patient = withJax();
    rmSync(`${patient.host.root}/dev/vfio/2`);
    await patient.expectAlarm(["fail", "tpu.nodes", /the host has no \/dev\/vfio\/2$/, /udevadm/]);
  });

  testWith(twoUsers)("with a node or a log folder that this user may not use", async () => {
    const host = simulate("v6e-4");
    host.tree.folder("/tmp/tpu_logs", 0o777);
    expect(await alarmsAs(host, { uid: ADA })).toEqual([]);
    chmodSync(`${host.root}/tmp/tpu_logs`, 0o755);
    chmodSync(`${host.root}/dev/vfio/2`, 0o660);
    chownSync(`${host.root}/dev/vfio/2`, 0, BOB);
    expect(await alarmsAs(host, { uid: ADA })).toMatchObject([
      matching(["fail", "tpu.nodes", /may not read and write \/dev\/vfio\/2/, new RegExp(`usermod -aG ${BOB}`)]),
      matching(["warn", "tpu.log-folder", /cannot write in \/tmp\/tpu_logs/, /export TPU_LOG_DIR=/]),
    ]);
  });

  test("with huge pages off is only warned, and only from v5e on", async () => {
    const [recent, old] = [withJax("v5p-8"), withJax("v4-8")];
    const set = ({ host }: Patient, modes: string) =>
      host.tree.file("/sys/kernel/mm/transparent_hugepage/enabled", modes);
    set(recent, "[always] madvise never\n");
    await recent.expectHealthy();
    for (const patient of [recent, old]) set(patient, "always [madvise] never\n");
    await recent.expectAlarm(["warn", "tpu.huge-pages", /set to madvise/, /echo always \| sudo tee/]);
    await old.expectHealthy();
  });

  test("with low limits", async () => {
    const patient = withJax();
    const only = ["host.memlock", "host.open-files"];
    const set = (locked: string, files: number, hard = locked) =>
      patient.host.tree.file(
        "/proc/self/limits",
        `Max open files  ${files}  524288  files\nMax locked memory  ${locked}  ${hard}  bytes\n`,
      );
    set("unlimited", 100_000);
    expect((await patient.expectHealthy({ only })).checks).toHaveLength(2);
    // Only root could go beyond the hard limit.
    set("8388608", 100_000, String(2 ** 31));
    await patient.expectAlarm(["fail", "host.memlock", /8 MiB/, /^ulimit -l 2097152\n/], { only });
    set("8388608", 100_000);
    await patient.expectAlarm(
      ["fail", "host.memlock", /limited to 8 MiB/, /ulimit -l unlimited\n.*LimitMEMLOCK=infinity/],
      { only },
    );
    patient.host.tree.file("/.dockerenv", "");
    await patient.expectAlarm(["fail", "host.memlock", /8 MiB/, /--ulimit memlock=-1/], { only });
    set("unlimited", 1024);
    await patient.expectAlarm(["warn", "host.open-files", /Only 1024/, /nofile=100000/], { only });
  });

  test("reads the real limits of the shell that starts it, which Node raises for itself", async () => {
    const script = 'ulimit -Sl 64; ulimit -Sn 512; "$@" doctor --only host --json; true';
    const { stdout } = await simulate("v6e-4").spawn(["sh", "-c", script, "sh", ...CHIPMUX]).done;
    expect(alarmsOf(JSON.parse(stdout)).map(({ summary }) => summary)).toEqual([
      expect.stringMatching(/64 KiB/),
      expect.stringMatching(/Only 512/),
    ]);
  });
});

describe("in a container", () => {
  function contained(profile: string, hidden: string[]): Patient {
    const patient = new Patient(profile);
    patient.host.tree.file("/.dockerenv", "");
    for (const path of hidden) rmSync(patient.host.root + path, { recursive: true });
    return patient;
  }

  test("that was given some of the chips, only the bounds need setting", async () => {
    const patient = contained("v6e-4", VFIO_NODES.slice(1));
    await patient.expectAlarm(["fail", "env.tpu-bounds", /asks for 4 chips.*see 1/, /CHIPS_PER_PROCESS_BOUNDS=1,1,1/]);
    patient.env = { TPU_CHIPS_PER_PROCESS_BOUNDS: "1,1,1", TPU_PROCESS_BOUNDS: "1,1,1" };
    await patient.expectHealthy();
  });

  test("that was given none, the flags are printed, and are not --privileged", async () => {
    const flags =
      /^Start it with: --device=\/dev\/vfio\/9 (--device=\S+ ){3}--device=\/dev\/vfio\/vfio --ulimit=memlock=-1:-1 --network=host\n/;
    const diagnosis = await contained("v6e-4", ["/dev/vfio"]).expectAlarm([
      "fail",
      "tpu.nodes",
      /host is sound.*not passed into/,
      flags,
    ]);
    expect(JSON.stringify(diagnosis)).not.toMatch(/privileged/);
  });

  test("that lacks only the control node", async () => {
    await contained("v5e-4", ["/dev/vfio/vfio"]).expectAlarm([
      "fail",
      "tpu.nodes",
      /but \/dev\/vfio\/vfio was not/,
      /--device=\/dev\/vfio\/vfio/,
    ]);
  });

  test("on a broken host, no flag is offered", async () => {
    const patient = contained("v6e-1", ["/dev/vfio"]);
    unbind(patient.host, ["00:04.0"]);
    await patient.expectAlarm(["fail", "tpu.driver", /the host's fault/, /Create the VM again/]);
  });

  test("a v6e needs the host's network", async () => {
    const patient = contained("v6e-4", []);
    patient.host.tree.folder("/sys/class/net/eth0");
    await patient.expectAlarm(["fail", "tpu.network", /network of its own.*8353/, /--network=host/]);
    patient.host.tree.link("/sys/class/net/eth0/device", "/sys/bus/pci/devices/0000:00:01.0");
    await patient.expectHealthy();
  });

  test("a Vector Engine needs VEOS's sockets", async () => {
    await contained("ve3", ["/var/opt/nec"]).expectAlarm([
      "fail",
      "ve.veos",
      /sockets were not passed/,
      /--volume=\/var\/opt\/nec\/ve\/veos/,
    ]);
  });

  test("ARIES nodes must count from 0", async () => {
    const patient = contained("aries", ["/dev/aries0", "/dev/aries1", "/dev/aries3"]);
    await patient.expectAlarm(["fail", "mblt.numbering", /sees 0 of these 1/, /--device=\/dev\/aries2:\/dev\/aries0$/]);
  });

  test("a GPU whose driver's library is absent was not passed in", async () => {
    const { host } = contained("cpu", []);
    addGpus(host, 1);
    const alarm = matching(["fail", "cuda.driver", /NVML could not start/, /--gpus=all/]);
    expect(await alarmsAs(host, { env: { ...NVML_STAND_IN, STAND_IN_NVML_INIT: "9" } })).toMatchObject([alarm]);
  });
});

describe("other kinds", () => {
  test("a Vector Engine whose VEOS is down gives both states, and its log", async () => {
    const patient = new Patient("ve3");
    await patient.expectHealthy();
    patient.host.tree.file("/sys/class/ve/ve1/os_state", "1\n");
    await patient.expectAlarm([
      "fail",
      "ve.veos",
      /ve:1: VEOS is offline .*ve_state 1, os_state 1/,
      /ve-os-launcher@1\nIts log is in/,
    ]);
  });

  test("a monitor that has an NPU open is told from a job that works on it", async () => {
    const host = simulate("aries");
    const { pid } = await host.open("/dev/aries1");
    host.tree.file("/dev/aries1", `process ${pid} 0 0`, 0o666);
    const idle = await host.json<Diagnosis>("doctor --only mblt.holders", { env: ARIES_STAND_IN });
    expect(idle.checks).toMatchObject([
      { status: "pass", summary: expect.stringContaining(`open but idle: pid ${pid}`) },
    ]);
    host.tree.file("/dev/aries1", `process ${pid} 4096 2`, 0o666);
    expect(await alarmsAs(host, { env: ARIES_STAND_IN })).toMatchObject([
      matching(["warn", "mblt.holders", /has mblt:1/, /chipmux run/]),
    ]);
  });

  test("qbruntime is held against the driver's version and revision", async () => {
    const { host, venv } = new Patient("aries");
    venv.add("mobilint-qb-runtime", "1.5.0");
    const alarmsWith = (driver: string) => {
      host.tree.file("/dev/aries0", driver, 0o666);
      return alarmsAs(host, { env: ARIES_STAND_IN }, `doctor --only mblt --python ${venv.python}`);
    };
    expect(await alarmsWith("")).toEqual([]);
    const alarm = (summary: RegExp) => [matching(["fail", "mblt.qbruntime.driver", summary, /mobilint-aries-driver/])];
    expect(await alarmsWith("driver 10 1")).toMatchObject(
      alarm(/needs driver 1.11 or later, and the driver is 1.10.0/),
    );
    expect(await alarmsWith("driver 12 0")).toMatchObject(alarm(/needs driver revision 1/));
  });

  test("a plugin's devices get the common checks, and its own", async () => {
    const host = simulate("cpu");
    addFpgas(host, 1);
    const as = { env: { CHIPMUX_PLUGINS: FPGA_PLUGIN } };
    expect(await alarmsAs(host, as)).toEqual([]);
    host.tree.file("/sys/class/fpga/fpga0/temperature", "95000\n");
    rmSync(`${host.root}/dev/fpga0`);
    expect((await alarmsAs(host, as)).map(({ id }) => id)).toEqual(["fpga.nodes", "fpga.cooling"]);
  });
});
