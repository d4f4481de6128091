import { admits } from "../../common/requirement.js";
import { splitList } from "../../common/text.js";
import { type Check, type Checkup, type Exam, type Framework, fail, pass, type Symptom, warn } from "../checkup.js";
import { describePackage, frameworkCheck } from "../packages.js";
import { readDriverVersion } from "./aries-driver.js";
import type { Npu } from "./discover.js";

const UPGRADE_THE_DRIVER = "Upgrade mobilint-aries-driver from Mobilint's apt or dnf repository, and restart the host.";

const qbruntime: Framework = {
  id: "mblt.qbruntime",
  name: "qbruntime",
  packages: ["mobilint-qb-runtime"],
  install: ["mobilint-qb-runtime"],
  probe: { function: "qbruntime", platform: "npu" },
};

/** The numbers of the ARIES nodes that are here. In a container they need not be those of sysfs. */
function ariesNumbers({ host }: Exam<Npu>): number[] {
  return host.list("/dev").flatMap((name) => (/^aries\d+$/.test(name) ? Number(name.slice(5)) : []));
}

const numbering: Check<Npu> = {
  id: "mblt.numbering",
  after: ["mblt.driver", "mblt.nodes"],
  run(exam) {
    const numbers = ariesNumbers(exam).sort((a, b) => a - b);
    const gap = numbers.findIndex((number, position) => number !== position);
    if (gap < 0) return numbers.length > 0 ? pass("The nodes are numbered from 0 with no gap") : undefined;
    const flags = numbers.map((number, position) => `--device=/dev/aries${number}:/dev/aries${position}`);
    return (gap === 0 ? fail : warn)(
      `qb Runtime stops at the first missing node, /dev/aries${gap}, so it sees ${gap} of these ${numbers.length}`,
      exam.inContainer
        ? `Start the container with: ${flags.join(" ")}`
        : "Reload the driver: sudo modprobe -r aries && sudo modprobe aries",
    );
  },
};

const selection: Check<Npu> = {
  id: "env.mblt-selection",
  after: ["mblt.driver", "mblt.nodes", "mblt.numbering"],
  run(exam) {
    const text = exam.host.env.QBRUNTIME_VISIBLE_DEVICES;
    const fix = "unset QBRUNTIME_VISIBLE_DEVICES\nIf a scheduler has set it, ask that for the NPUs instead.";
    if (text === undefined) return undefined;
    if (text === "")
      return warn("QBRUNTIME_VISIBLE_DEVICES is empty, which shows every NPU, or none in release 1.0", fix);
    const numbers = [
      ...ariesNumbers(exam),
      ...exam.all.flatMap(({ number, unusable }) => (unusable ? [] : (number ?? []))),
    ];
    const unknown = splitList(text).find((item) => !numbers.map(String).includes(item));
    if (unknown === undefined) return pass(`QBRUNTIME_VISIBLE_DEVICES=${text} selects NPUs that exist`);
    return fail(
      `QBRUNTIME_VISIBLE_DEVICES names ${unknown}, and the NPUs are ${[...new Set(numbers)].sort().join(", ")}`,
      fix,
    );
  },
};

const versions = frameworkCheck<Npu>(
  qbruntime,
  "driver",
  async (_python, main, { host, all }) => {
    const node = all.find(({ family, unusable }) => family === "aries" && !unusable)?.nodes[0];
    const driver = node === undefined ? undefined : await readDriverVersion(host, node);
    if (!driver) return undefined;
    const { version, revision } = driver;
    const needs = (what: string) =>
      fail(
        `${describePackage(main)} needs ${what}, and the driver is ${version}, revision ${revision}`,
        UPGRADE_THE_DRIVER,
      );
    if (admits(">=1", main.version) && !admits(">=1.11", version)) return needs("driver 1.11 or later");
    if (admits(">=1.5", main.version) && revision === 0) return needs("driver revision 1");
    return pass(`Driver ${version} serves ${describePackage(main)}`);
  },
  ["mblt.driver", "mblt.nodes"],
);

const SYMPTOMS: Symptom<Npu>[] = [
  {
    id: "mblt.log.no-device",
    pattern: /Acc_DeviceNotFound|Driver_NotInitialized/,
    checks: ["mblt.driver", "mblt.nodes", "mblt.numbering", "env.mblt-selection", "mblt.qbruntime.driver"],
    explain: () =>
      fail(
        "qb Runtime found no NPU of that number, or a driver too old for it",
        "Count from 0 among the NPUs that the job can see; `chipmux ls` lists them.",
      ),
  },
  {
    id: "mblt.log.no-memory",
    pattern: /Model_FailedToAllocMemory|Driver_FailedToAllocateModelMemory|Acc_CoreAlreadyInUse/,
    checks: ["mblt.holders"],
    explain: () => fail("Other models had the NPU's memory or cores", "Run it under a lease: chipmux run -- COMMAND"),
  },
  {
    id: "mblt.log.bad-model",
    pattern: /Model_(FailedToLoadMXQ|BrokenMXQ|IsNotSupportedHardware|MXQAndModelConfigNotMatch)/,
    checks: [],
    explain: () =>
      fail(
        "The .mxq is missing or damaged, or was compiled for another chip or core mode",
        "mobilint-cli mxqtool show FILE",
      ),
  },
];

export const mbltCheckup: Checkup<Npu> = {
  noun: "NPU",
  frameworks: [qbruntime],
  checks: [numbering, selection, versions],
  symptoms: SYMPTOMS,
  driverFix: () =>
    "sudo modprobe aries\nIf there is no such module, install mobilint-aries-driver from Mobilint's apt or dnf repository.",
};
