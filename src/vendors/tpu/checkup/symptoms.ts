import { type Exam, fail, type Symptom, warn } from "../../checkup.js";
import { describePackage } from "../../packages.js";
import type { Chip } from "../discover.js";
import { libtpuPackage } from "./libtpu.js";
import { LET_CHIPMUX_SET } from "./selection.js";
import { bothWaysToRun } from "./slice.js";

const HOST = ["tpu.driver", "tpu.nodes"];
const BUSY = ["tpu.holders", "tpu.lock"];
const SPLIT = ["env.tpu-selection", "env.tpu-bounds"];
const LIBTPU = ["jax.libtpu", "torch.xla.libtpu", "torch.tpu.libtpu"];
/** Everything that can keep the TPU from starting. */
const ANY_CAUSE = [...HOST, ...BUSY, ...LIBTPU, ...SPLIT, "env.tpu-loader", "tpu.network", "host.memlock"];

const RUN_UNDER_A_LEASE =
  "Run it again under a lease, which waits until the chips are let go: chipmux run --chips all -- COMMAND";
const SET_THE_SPLIT = `Unset the job's TPU_VISIBLE_* and *_BOUNDS variables\n${LET_CHIPMUX_SET}`;

function wasBusy({ inContainer }: Exam<Chip>, who = "Another process") {
  const hidden =
    "\nIf it happens again, look with `chipmux who` on the host, or restart this sandbox: it can keep a device after its process has ended.";
  return fail(
    `${who} had the TPU then, and no holder is visible here now`,
    RUN_UNDER_A_LEASE + (inContainer ? hidden : ""),
  );
}

function reinstall({ python }: Exam<Chip>, extra: string): string {
  return python?.pip("install", "-U", extra) ?? `pip install -U '${extra}'`;
}

function fellBack(exam: Exam<Chip>, extra: string, variable: string) {
  const libtpu = libtpuPackage(exam.python);
  if (!libtpu) return fail("The job ran on the CPU: its Python had no libtpu", reinstall(exam, extra));
  return fail(
    `The job ran on the CPU. ${describePackage(libtpu)} is installed, so either the TPU was busy or badly selected, or the job used another Python`,
    `Do not reinstall. To see the real error, export ${variable}, or use chipmux run, which sets it.`,
  );
}

export const SYMPTOMS: Symptom<Chip>[] = [
  {
    id: "tpu.log.lock-unopenable",
    pattern: /already in use by another process probably owned by another user/,
    checks: ["tpu.lock", "tpu.holders"],
    explain: () => fail("libtpu could not open its lock file, which was another user's; it can now", RUN_UNDER_A_LEASE),
  },
  {
    id: "tpu.log.in-use",
    pattern: /TPU is already in use by process with pid (\d+)/,
    checks: BUSY,
    explain: (exam, [, pid]) => wasBusy(exam, `Process ${pid}`),
  },
  {
    id: "tpu.log.lock-held",
    pattern: /Internal error when accessing libtpu multi-process lockfile/,
    checks: BUSY,
    explain: (exam) => wasBusy(exam),
  },
  {
    id: "tpu.log.node-busy",
    pattern:
      /open\(\/dev\/(?:vfio\/|accel)\d+\): (?:16: )?(?:Device or resource busy|Operation not permitted)|because it is already opened by another process/,
    checks: ["tpu.holders", "tpu.nodes"],
    explain: (exam) => wasBusy(exam),
  },
  {
    id: "tpu.log.node-denied",
    pattern: /open\(\/dev\/(?:vfio\/|accel)\w+\): (?:\d+: )?(?:Permission denied|No such file)/,
    checks: HOST,
    explain: () =>
      fail(
        "The job could not open a TPU node, which this user can",
        "Run chipmux doctor as the job's user, and in its container.",
      ),
  },
  {
    id: "tpu.log.memlock",
    pattern: /Couldn't mmap: Resource temporarily unavailable/,
    checks: ["host.memlock"],
    explain: () =>
      fail(
        "The job's limit on locked memory was too low. Services, boot scripts and containers get a lower one than ssh does",
        "In a script: ulimit -l unlimited\nIn a systemd unit: LimitMEMLOCK=infinity\nFor a container: --ulimit memlock=-1",
      ),
  },
  {
    id: "tpu.log.bounds",
    pattern: /number of devices found in the host does not match the topology, expected (\d+), actual: (\d+)/,
    checks: [...HOST, ...SPLIT],
    explain: (_exam, [, expected, actual]) =>
      fail(`The job's bounds asked for ${expected} chips, and its selection gave ${actual}`, SET_THE_SPLIT),
  },
  {
    id: "tpu.log.bounds-malformed",
    pattern: /Illegal value '(.{0,40}?)' specified for flag 'deepsea_\w*bounds'/,
    checks: ["env.tpu-bounds"],
    explain: (_exam, [, value]) => fail(`The job's bounds, ${value}, are not three numbers with commas`, SET_THE_SPLIT),
  },
  {
    id: "tpu.log.block",
    pattern: /Mesh build failed, duplicate coordinate assignment|location\(\)\.index_on_host\(\) == i/,
    checks: SPLIT,
    explain: () => fail("The job's chips are not wired as its bounds say", SET_THE_SPLIT),
  },
  {
    id: "tpu.log.nothing-selected",
    pattern: /No (?:jellyfish|ba16c7433) device found|No TPU devices found after filtering/,
    checks: [...HOST, "env.tpu-selection", ...LIBTPU],
    explain: () => fail("The job's selection matched no chip, or its libtpu is too old for these chips", SET_THE_SPLIT),
  },
  {
    id: "tpu.log.not-loading",
    pattern: /TPU_LOAD_LIBRARY=0, not loading libtpu/,
    checks: ["env.tpu-loader"],
    explain: () => fail("The job was forbidden to load libtpu", "unset TPU_LOAD_LIBRARY"),
  },
  {
    id: "tpu.log.no-libtpu",
    // TorchTPU's own "libtpu not found." proves nothing: it goes on to TPU_LIBRARY_PATH.
    pattern: /OSError: libtpu not found|TPU_LIBRARY_PATH is not set\. Can't load PJRT plugin/,
    checks: ["torch.xla.libtpu", "torch.tpu.libtpu"],
    explain: () =>
      fail("The job's Python had no libtpu", "Name that Python, for the command that installs it: --python PATH"),
  },
  {
    id: "tpu.log.api-version",
    pattern: /Mismatched PJRT plugin PJRT API version/,
    checks: [...LIBTPU, "tpu.libtpu-copies"],
    explain: (exam) => fail("The job's libtpu is not the build that its framework wants", reinstall(exam, "jax[tpu]")),
  },
  {
    id: "tpu.log.api-size",
    pattern: /Unexpected PJRT_Api size/,
    checks: ["tpu.libtpu-copies", ...LIBTPU],
    explain: () =>
      fail("The job loaded a libtpu that was meant for another framework", "Name the right one in TPU_LIBRARY_PATH."),
  },
  {
    id: "tpu.log.agent",
    pattern: /Failed to connect to \S*:8353/,
    checks: ["tpu.network", "tpu.driver"],
    explain: () =>
      fail(
        "libtpu could not reach the vBar agent on the host's port 8353",
        "Start a container with --network=host. On the host, see that vbar_control_agent is in: sudo docker ps",
      ),
  },
  {
    id: "tpu.log.metadata",
    pattern: /Failed to fetch URL after \d+ tries/,
    checks: ["env.tpu-identity"],
    explain: () =>
      fail(
        "libtpu could not get tpu-env from the metadata server, which some VMs lack",
        "Run it under a lease, which needs no metadata: chipmux run --chips all -- COMMAND",
      ),
  },
  {
    id: "tpu.log.waiting",
    pattern: /TPU backend initialization is taking more than/,
    checks: ["env.tpu-slice", "env.tpu-multislice", "env.tpu-bounds"],
    explain: ({ slice }) =>
      fail(
        "The job waited for hosts that had not started it",
        `${bothWaysToRun(slice?.type)}\nTo compare the hosts' versions: chipmux slice doctor`,
      ),
  },
  {
    id: "tpu.log.log-folder",
    pattern: /Could not open the log file '.{0,200}?tpu_logs|Could not open any log file/,
    checks: ["tpu.log-folder"],
    explain: () =>
      warn("libtpu could not write its logs, which does not stop a job", "Set TPU_LOG_DIR to a folder of your own."),
  },
  {
    id: "tpu.log.huge-pages",
    pattern: /Transparent hugepages are not enabled/,
    checks: ["tpu.huge-pages"],
    explain: () =>
      warn("Huge pages were off, which only slows a job's start and exit", "Switch them on before the next job."),
  },
  {
    id: "tpu.log.no-metrics",
    pattern: /Libtpu metrics unavailable/,
    checks: [],
    explain: () =>
      warn(
        "Metrics come from a server inside the job, which may have none. The chips' usage is unknown, not 0",
        "See who holds them with: chipmux who",
      ),
  },
  {
    id: "tpu.log.no-topology",
    isVague: true,
    pattern: /Failed to get global TPU topology|No hardware is found/,
    checks: [...HOST, "env.tpu-selection", "tpu.network", ...LIBTPU],
    explain: () =>
      fail(
        "libtpu found no chip: the job's selection matched none, or its libtpu does not fit the chips",
        SET_THE_SPLIT,
      ),
  },
  {
    id: "jax.log.fell-back",
    isVague: true,
    pattern: /A Google TPU may be present on this machine|No GPU\/TPU found, falling back to CPU/,
    checks: ANY_CAUSE,
    explain: (exam) => fellBack(exam, "jax[tpu]", "JAX_PLATFORMS=tpu,cpu"),
  },
  {
    id: "torch.xla.log.fell-back",
    isVague: true,
    pattern: /Defaulting to PJRT_DEVICE=CPU/,
    checks: [...HOST, "torch.xla.chips", "torch.xla.libtpu"],
    explain: (exam) => fellBack(exam, "torch_xla[tpu]", "PJRT_DEVICE=TPU"),
  },
  {
    id: "tpu.log.not-started",
    isVague: true,
    pattern: /Unable to initialize backend 'tpu'|TPU initialization failed/,
    checks: ANY_CAUSE,
    explain: () =>
      fail(
        "libtpu would not start, for a reason that chipmux does not know",
        "The quoted line has libtpu's own words, and its log is in $TPU_LOG_DIR or /tmp/tpu_logs.",
      ),
  },
];
