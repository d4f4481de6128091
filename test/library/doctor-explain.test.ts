import { rmSync } from "node:fs";
import { describe, expect, test } from "vitest";
import { BUILT_IN_CHECKUPS } from "../../src/vendors/built-in-checkups.js";
import { alarmsOf, Patient, withJax } from "../support/doctor.js";

const FELL_BACK =
  "WARNING: A Google TPU may be present on this machine, but either a TPU-enabled jaxlib or libtpu is not installed.";
const IN_USE = "ABORTED: The TPU is already in use by process with pid 4242. Not attempting to load libtpu.so";

/** A line for every known message, and what is said of it when the host is sound again. */
const MESSAGES: Record<string, [line: string, summary: RegExp]> = {
  "tpu.log.lock-unopenable": [
    "libtpu.so already in use by another process probably owned by another user",
    /another user's/,
  ],
  "tpu.log.in-use": [IN_USE, /Process 4242 had the TPU then/],
  "tpu.log.lock-held": ["Internal error when accessing libtpu multi-process lockfile.", /had the TPU then/],
  "tpu.log.node-busy": ["PERMISSION_DENIED: open(/dev/accel0): Operation not permitted", /had the TPU then/],
  "tpu.log.node-denied": ["open(/dev/vfio/2): Permission denied", /which this user can/],
  "tpu.log.memlock": ["UNAVAILABLE: Couldn't mmap: Resource temporarily unavailable", /locked memory/],
  "tpu.log.bounds": [
    "The number of devices found in the host does not match the topology, expected 8, actual: 4",
    /for 8 chips.*gave 4/,
  ],
  "tpu.log.bounds-malformed": [
    "Illegal value '2x2' specified for flag 'deepsea_chips_per_host_bounds'",
    /2x2, are not/,
  ],
  "tpu.log.block": ["Mesh build failed, duplicate coordinate assignment", /not wired/],
  "tpu.log.nothing-selected": ["UNKNOWN: No jellyfish device found", /matched no chip/],
  "tpu.log.not-loading": ["TPU_LOAD_LIBRARY=0, not loading libtpu", /forbidden/],
  "tpu.log.no-libtpu": ["OSError: libtpu not found", /had no libtpu/],
  "tpu.log.api-version": ["Mismatched PJRT plugin PJRT API version (0.47) and framework", /not the build/],
  "tpu.log.api-size": ["Unexpected PJRT_Api size: expected 512, got 496", /another framework/],
  "tpu.log.agent": ["Failed to connect to [::]:8353", /port 8353/],
  "tpu.log.metadata": ["Failed to fetch URL after 30 tries", /metadata server/],
  "tpu.log.waiting": ["TPU backend initialization is taking more than 60.0 seconds.", /waited for hosts/],
  "tpu.log.log-folder": [
    "Could not open the log file '/tmp/tpu_logs/tpu_driver.INFO': Permission denied",
    /does not stop/,
  ],
  "tpu.log.huge-pages": ["UserWarning: Transparent hugepages are not enabled.", /only slows/],
  "tpu.log.no-metrics": ["Libtpu metrics unavailable.", /unknown, not 0/],
  "tpu.log.no-topology": ["Failed to get global TPU topology.", /found no chip/],
  "jax.log.fell-back": [FELL_BACK, /libtpu 0.0.42 is installed, so/],
  "torch.xla.log.fell-back": ["WARNING:root:Defaulting to PJRT_DEVICE=CPU", /ran on the CPU/],
  "tpu.log.not-started": ["RuntimeError: Unable to initialize backend 'tpu': it is new", /does not know/],
  "ve.log.no-aveo": ["OSError: libveo.so.1: cannot open shared object file", /AVEO/],
  "ve.log.no-card": ["VEDA_ERROR_UNKNOWN_VEDA_ARCHITECTURE", /no such card/],
  "ve.log.no-context": ["veo_context_open() returned null", /VEOS are online now/],
  "torch.ve.log.no-extension": ["Unable to load extension", /compiles on first import/],
  "mblt.log.no-device": ["QbRuntimeError: Acc_DeviceNotFound", /no NPU of that number/],
  "mblt.log.no-memory": ["Model_FailedToAllocMemory", /memory or cores/],
  "mblt.log.bad-model": ["Model_BrokenMXQ", /\.mxq/],
  "cuda.log.cpu-build": ["AssertionError: Torch not compiled with CUDA enabled", /built for the CPU/],
  "cuda.log.old-driver": ["CUDA driver version is insufficient for CUDA runtime version", /newer than the driver/],
  "cuda.log.out-of-memory": ["torch.OutOfMemoryError: CUDA out of memory.", /memory ran out/],
  "cuda.log.no-gpu": ["RuntimeError: No CUDA GPUs are available", /saw no GPU/],
};

const explained = async (patient: Patient, log: string) =>
  alarmsOf(await patient.diagnose({ log })).filter(({ id }) => id.includes(".log"));

test("every known message is told from the others", async () => {
  const ids = [...BUILT_IN_CHECKUPS.values()].flatMap(({ symptoms }) => symptoms.map(({ id }) => id));
  expect(Object.keys(MESSAGES).sort()).toEqual(ids.sort());
  const patient = withJax();
  for (const [id, [line, summary]] of Object.entries(MESSAGES)) {
    const found = (await explained(patient, `step 1\r\n\x1b[31m${line}\x1b[0m\r\nbye\r\n`)).filter(
      (it) => it.id !== "host.log",
    );
    expect(found).toMatchObject([{ id, summary: expect.stringMatching(summary), evidence: line }]);
  }
});

test.each([
  ["tpu.log.lock-unopenable", "The TPU is already in use by another process probably owned by another user."],
  ["tpu.log.node-busy", "open(/dev/vfio/0): Device or resource busy; Couldn't open iommu group /dev/vfio/0"],
  ["tpu.log.node-busy", "Bad StatusOr access: UNKNOWN: open(/dev/vfio/11): 16: Device or resource busy"],
  [
    "tpu.log.node-busy",
    "Failed to acquire a TPU device node '/dev/vfio/2' because it is already opened by another process",
  ],
  ["tpu.log.log-folder", "Could not open any log file."],
  ["tpu.log.no-topology", "Unable to initialize backend 'tpu': NOT_FOUND: No hardware is found"],
  ["tpu.log.block", "Check failed: GetChip(i)->location().index_on_host() == i"],
  ["tpu.log.nothing-selected", "No ba16c7433 device found"],
  ["tpu.log.nothing-selected", "No TPU devices found after filtering"],
])("%s is also known as: %s", async (id, line) => {
  expect((await explained(withJax(), line)).filter((it) => it.id !== "host.log")).toMatchObject([{ id }]);
});

describe("a message is joined with the host's present state", () => {
  const fromJax = (message: string) => `RuntimeError: Unable to initialize backend 'tpu': ${message}`;

  test("a held lock is traced to its holder", async () => {
    const patient = withJax();
    const { pid } = await patient.host.lockLibtpu(0o666);
    const log = fromJax("ABORTED: Internal error when accessing libtpu multi-process lockfile.");
    expect(await explained(patient, log)).toMatchObject([
      { id: "tpu.log.lock-held", cause: "tpu.lock", summary: expect.stringContaining(`pid ${pid}`) },
    ]);
  });

  test.each([
    {
      env: { TPU_CHIPS_PER_PROCESS_BOUNDS: "2,4,1" },
      message: MESSAGES["tpu.log.bounds"]?.[0],
      finding: { id: "tpu.log.bounds", cause: "env.tpu-bounds", fix: expect.stringContaining("BOUNDS=2,2,1") },
    },
    {
      env: { TPU_VISIBLE_CHIPS: "9" },
      message: "Failed to get global TPU topology.",
      finding: {
        id: "tpu.log.no-topology",
        cause: "env.tpu-selection",
        fix: expect.stringContaining("unset TPU_VISIBLE_CHIPS"),
      },
    },
  ])("$finding.id is traced to $env", async ({ env, message = "", finding }) => {
    const patient = withJax();
    patient.env = env;
    expect(await explained(patient, fromJax(message))).toMatchObject([finding]);
  });

  test('"not installed" means busy where a holder exists, and missing only where it is', async () => {
    const patient = withJax();
    const { pid } = await patient.host.open("/dev/vfio/9");
    const [busy] = await explained(patient, FELL_BACK);
    expect(busy).toMatchObject({ cause: "tpu.holders", summary: expect.stringContaining(`pid ${pid}`) });
    expect(busy?.fix).not.toMatch(/pip/);

    const plain = new Patient("v6e-4");
    plain.venv.addJax();
    expect(await explained(plain, FELL_BACK)).toMatchObject([
      { cause: "jax.libtpu", fix: expect.stringContaining("jax[tpu]") },
    ]);
  });

  test('"Operation not permitted" is a holder', async () => {
    const patient = withJax("v4-8");
    await patient.host.open("/dev/accel0");
    const found = await explained(patient, "open(/dev/accel0): Operation not permitted");
    expect(found).toMatchObject([{ cause: "tpu.holders", fix: expect.stringContaining("chipmux free tpu:0") }]);
  });

  test("a busy node with no holder, in a sandbox, points at the host", async () => {
    const patient = withJax();
    const fixes = async () =>
      (await explained(patient, "open(/dev/vfio/9): Device or resource busy")).map(({ fix }) => fix);
    expect(await fixes()).toEqual([expect.stringMatching(/waits until the chips are let go: .*COMMAND$/)]);
    patient.host.tree.file("/.dockerenv", "");
    expect(await fixes()).toEqual([expect.stringMatching(/on the host, or restart this sandbox/)]);
  });

  test("no topology is the wrong image where no driver is bound", async () => {
    const patient = withJax("v6e-1");
    for (const path of ["/sys/bus/pci/devices/0000:00:04.0/driver", "/dev/vfio"])
      rmSync(patient.host.root + path, { recursive: true });
    expect(await explained(patient, "Failed to get global TPU topology")).toMatchObject([{ cause: "tpu.driver" }]);
  });
});

test("a specific message hides the vague ones that follow from it", async () => {
  const log = `${FELL_BACK}\nUnable to initialize backend 'tpu': ${IN_USE}\n`;
  expect(await explained(withJax(), log)).toMatchObject([{ id: "tpu.log.in-use" }]);
});

test("a message is known with the no-break spaces of a web page", async () => {
  expect(await explained(withJax(), IN_USE.replaceAll(" ", "\u00a0"))).toMatchObject([{ id: "tpu.log.in-use" }]);
});

test("a job's own error is quoted, and not blamed on the device", async () => {
  const log = "Traceback (most recent call last):\n  File x\nKeyError: 'lr'\n";
  const diagnosis = await withJax().expectAlarm(["warn", "host.log", /no known message/, /stderr/], { log });
  expect(diagnosis.checks[0]?.evidence).toBe("KeyError: 'lr'");
});
