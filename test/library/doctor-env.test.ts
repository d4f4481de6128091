import { describe, expect, test } from "vitest";
import { lease } from "../../src/index.js";
import { type Alarm, outcomesOf, Patient, withJax } from "../support/doctor.js";

type Variables = Record<string, string>;
/** The variables that break it, a sound twin of them, and what the doctor must say. */
type Case = [broken: Variables, sound: Variables, alarm: Alarm, outcome?: string];

const PAIR = { TPU_CHIPS_PER_PROCESS_BOUNDS: "1,2,1", TPU_PROCESS_BOUNDS: "1,1,1" };
const MULTISLICE = { MEGASCALE_COORDINATOR_ADDRESS: "a", MEGASCALE_NUM_SLICES: "2", MEGASCALE_SLICE_ID: "0" };

async function check(patient: Patient, ...[broken, sound, alarm, outcome]: Case) {
  patient.env = sound;
  await patient.expectHealthy();
  patient.env = broken;
  const outcomes = Object.values(outcomesOf(await patient.expectAlarm(alarm)));
  if (outcome) expect(outcomes).toEqual([outcome]);
}

describe("JAX on four TPU chips", () => {
  // libtpu's indices 0 to 3 are tpu:3, tpu:2, tpu:1 and tpu:0 on this host.
  test.each<Case>([
    [
      { JAX_PLATFORMS: "cpu" },
      { JAX_PLATFORMS: "tpu" },
      ["fail", "env.jax-platforms", /use the CPU/, /^unset JAX_PLATFORMS$/],
      "falls-back",
    ],
    [
      { JAX_PLATFORMS: "cpu,tpu" },
      { JAX_PLATFORMS: "tpu,cpu" },
      ["fail", "env.jax-platforms", /use the CPU/, /unset/],
      "falls-back",
    ],
    [
      { JAX_PLATFORM_NAME: "cpu" },
      { JAX_PLATFORM_NAME: "tpu" },
      ["fail", "env.jax-platforms", /use the CPU/, /unset JAX_PLATFORM_NAME/],
      "falls-back",
    ],
    [{ JAX_PLATFORMS: "" }, {}, ["warn", "env.jax-platforms", /turns any failure/, /unset/], "runs"],
    [
      { JAX_PLATFORMS: "TPU, cpu" },
      {},
      ["fail", "env.jax-platforms", /lower case/, /export JAX_PLATFORMS=tpu,cpu$/],
      "fails",
    ],
    [{ JAX_PLATFORMS: "cuda" }, {}, ["fail", "env.jax-platforms", /another platform/, /unset/], "fails"],
    [
      { PJRT_DEVICE: "CPU" },
      { PJRT_DEVICE: "TPU" },
      ["warn", "env.pjrt-device", /torch_xla use the CPU/, /PJRT_DEVICE=TPU/],
      "runs",
    ],
    [{ TPU_LOAD_LIBRARY: "0" }, { TPU_LOAD_LIBRARY: "1" }, ["fail", "env.tpu-loader", /forbids/, /unset/], "fails"],
    [
      { ALLOW_MULTIPLE_LIBTPU_LOAD: "True" },
      { ALLOW_MULTIPLE_LIBTPU_LOAD: "true" },
      ["warn", "env.tpu-loader", /mean no/, /=1$/],
    ],
    [{ TPU_LIBRARY_PATH: "/gone.so" }, {}, ["warn", "jax.libtpu", /gone.so, which does not exist/, /unset/], "runs"],
    [
      { TPU_VISIBLE_CHIPS: "7" },
      { TPU_VISIBLE_CHIPS: "3" },
      ["fail", "env.tpu-selection", /matches no chip: libtpu knows 0,1,2,3$/, /unset TPU_VISIBLE_CHIPS/],
    ],
    [
      { TPU_VISIBLE_DEVICE_PATHS: "/dev/vfio/0" },
      { TPU_VISIBLE_DEVICE_PATHS: "/dev/vfio/2" },
      ["fail", "env.tpu-selection", /matches no chip/, /chipmux run/],
    ],
    [
      { ...PAIR, TPU_VISIBLE_CHIPS: "0, 1" },
      { ...PAIR, TPU_VISIBLE_CHIPS: "0,1" },
      ["fail", "env.tpu-selection", /at the space/, /CHIPS=0,1$/],
    ],
    [
      { ...PAIR, TPU_VISIBLE_CHIPS: "0,3" },
      { ...PAIR, TPU_VISIBLE_CHIPS: "2,3" },
      ["fail", "env.tpu-selection", /tpu:0,tpu:3, which are not wired/, /chipmux run/],
    ],
    [
      { TPU_VISIBLE_CHIPS: "0", TPU_VISIBLE_DEVICES: "1" },
      { TPU_VISIBLE_CHIPS: "", TPU_VISIBLE_DEVICES: "1" },
      ["warn", "env.tpu-selection", /overrides/, /unset TPU_VISIBLE_DEVICES/],
    ],
    [
      { TPU_VISIBLE_CHIPS: "0,1" },
      { ...PAIR, TPU_VISIBLE_CHIPS: "0,1" },
      ["fail", "env.tpu-bounds", /no bounds set.*4 chips.*see 2/, /export TPU_CHIPS_PER_PROCESS_BOUNDS=1,2,1 /],
    ],
    [
      { TPU_CHIPS_PER_HOST_BOUNDS: "2,4,1" },
      { TPU_CHIPS_PER_HOST_BOUNDS: "2,2,1" },
      ["fail", "env.tpu-bounds", /asks for 8 chips.*see 4/, /=2,2,1 /],
    ],
    [{ TPU_CHIPS_PER_PROCESS_BOUNDS: "2x2x1" }, {}, ["fail", "env.tpu-bounds", /not three numbers/, /BOUNDS=2,2,1$/]],
    [
      { TPU_PROCESS_BOUNDS: "2,2,1" },
      { TPU_PROCESS_BOUNDS: "2,1,1", TPU_PROCESS_ADDRESSES: "a:1,a:2" },
      ["fail", "env.tpu-bounds", /wait for 4 processes/, /=1,1,1/],
      "waits",
    ],
    [
      { TPU_SKIP_MDS_QUERY: "1" },
      { TPU_SKIP_MDS_QUERY: "1", TPU_ACCELERATOR_TYPE: "v6e-4" },
      ["warn", "env.tpu-identity", /without TPU_ACCELERATOR_TYPE/, /TYPE=v6e-4/],
    ],
    [
      { TPU_ACCELERATOR_TYPE: "v4-8" },
      {},
      ["fail", "env.tpu-identity", /v4-8, but the chips are TPU v6e/, /TYPE=v6e-4/],
    ],
    [
      { TPU_WORKER_ID: "3" },
      { TPU_WORKER_ID: "0" },
      ["fail", "env.tpu-identity", /3, but the slice has 1 host/, /position/],
    ],
    [
      { MEGASCALE_NUM_SLICES: "2" },
      {},
      ["fail", "env.tpu-multislice", /lack MEGASCALE_COORDINATOR_ADDRESS and/, /unset MEGASCALE_NUM_SLICES$/],
    ],
    [
      MULTISLICE,
      { ...MULTISLICE, CHIPMUX_WORLD_SIZE: "2" },
      ["warn", "env.tpu-multislice", /every slice/, /unset/],
      "waits",
    ],
  ])("%j", (...row) => check(withJax(), ...row));
});

test.each<Case>([
  [
    { PJRT_DEVICE: "CPU" },
    { PJRT_DEVICE: "TPU" },
    ["fail", "env.pjrt-device", /still call it xla:0/, /^export PJRT_DEVICE=TPU$/],
    "falls-back",
  ],
  [{ PJRT_DEVICE: "tpu" }, {}, ["fail", "env.pjrt-device", /in capitals/, /=TPU/], "fails"],
])("torch_xla with %j", (...row) => {
  const patient = new Patient("v6e-4");
  patient.venv.addTorchXla().addLibtpu("0.0.21");
  return check(patient, ...row);
});

test("a 7x's devices are not its chips", () =>
  check(withJax("7x"), { TPU_VISIBLE_CHIPS: "4,5" }, { ...PAIR, TPU_VISIBLE_CHIPS: "2,3" }, [
    "fail",
    "env.tpu-selection",
    /counts chips, each of which is two devices/,
    /chipmux run/,
  ]));

test("one host of a slice would wait, and is given both ways to run", () =>
  check(
    withJax("slice"),
    {},
    { TPU_HOST_BOUNDS: "1,1,1", TPU_WORKER_HOSTNAMES: "localhost", TPU_WORKER_ID: "0" },
    [
      "warn",
      "env.tpu-slice",
      /one of the 4 hosts of a v6e-16/,
      /chipmux slice run --type v6e-16 -- COMMAND\n.*chipmux run --chips all/,
    ],
    "waits",
  ));

test("a variable that asks for a TPU on a host with none", () => {
  const patient = new Patient("cpu");
  patient.venv.addJax();
  return check(
    patient,
    { JAX_PLATFORMS: "tpu" },
    { JAX_PLATFORMS: "cpu" },
    ["fail", "env.jax-platforms", /another platform/, /unset/],
    "fails",
  );
});

test.each<Case>([
  [{ _VENODELIST: "" }, { _VENODELIST: "0 2" }, ["fail", "env.ve-selection", /hides every card/, /unset/]],
  [{ _VENODELIST: "0,2" }, {}, ["fail", "env.ve-selection", /spaces, not commas/, /='0 2'$/]],
  [
    { _VENODELIST: "2", VEDA_VISIBLE_DEVICES: "2" },
    { _VENODELIST: "2", VEDA_VISIBLE_DEVICES: "0" },
    ["fail", "env.ve-selection", /counts positions/, /unset VEDA/],
  ],
  [
    { _VENODELIST: "1", VE_NODE_NUMBER: "0" },
    { VE_NODE_NUMBER: "0" },
    ["fail", "env.ve-selection", /not among/, /VE_NODE_NUMBER=1$/],
  ],
  [{ VEDA_VISIBLE_DEVICES: "" }, {}, ["warn", "env.ve-selection", /every card, the opposite of CUDA/, /unset/]],
  [
    { VEDA_VISIBLE_DEVICES: "0,3" },
    { VEDA_VISIBLE_DEVICES: "0,3.0,3.1" },
    ["warn", "env.ve-selection", /3 is partitioned/, /=0,3.0,3.1$/],
  ],
])("Vector Engines with %j", (...row) => check(new Patient("ve"), ...row));

test.each<Case>([
  [
    { QBRUNTIME_VISIBLE_DEVICES: "-1" },
    { QBRUNTIME_VISIBLE_DEVICES: "3,1" },
    ["fail", "env.mblt-selection", /names -1.*0, 1, 2, 3/, /unset/],
  ],
  [{ QBRUNTIME_VISIBLE_DEVICES: "" }, {}, ["warn", "env.mblt-selection", /shows every NPU/, /unset/]],
])("NPUs with %j", (...row) => check(new Patient("aries"), ...row));

test.each(["v6e-8", "v5e-4", "v4-8", "7x", "slice", "ve", "aries"])(
  "what a lease sets on %s raises no alarm",
  async (profile) => {
    const patient = withJax(profile);
    for (const chips of [1, 2, 4]) {
      await using held = await lease({ chips, env: patient.host.env });
      patient.env = held.env;
      await patient.expectHealthy();
    }
  },
);
