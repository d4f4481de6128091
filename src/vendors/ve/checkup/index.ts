import { plural } from "../../../common/text.js";
import { type Check, type Checkup, type Framework, fail, pass, type Symptom } from "../../checkup.js";
import { frameworkCheck } from "../../packages.js";
import type { Card } from "../discover.js";
import { selectionCheck } from "./selection.js";

const VEOS_FOLDER = "/var/opt/nec/ve/veos";
const AVEO_FOLDERS = ["/opt/nec/ve/veos/lib64", "/usr/lib64", "/usr/lib"];
const SEE_THE_LOG = `Its log is in ${VEOS_FOLDER}.`;

const vedaPytorch: Framework = {
  id: "torch.ve",
  name: "veda-pytorch",
  packages: ["veda-pytorch", "veda", "veda-tensors", "tungl", "torch"],
  install: ["veda-pytorch"],
  probe: { function: "torch_ve", platform: "ve" },
};

const veos: Check<Card> = {
  id: "ve.veos",
  after: ["ve.driver", "ve.nodes"],
  run({ host, all, inContainer }) {
    const cards = all.filter(({ nodes: [node] }) => node && host.access(node) === "ok");
    const name = (card: Card) => `ve:${all.indexOf(card)}`;
    const restart = ({ nodes }: Card) => `sudo systemctl restart ve-os-launcher@${nodes[0]?.replace("/dev/ve", "")}`;
    const down = cards.find(({ unusable }) => unusable);
    if (down) {
      const state = (file: string) => `${file} ${host.read(`${down.folder}/${file}`)}`;
      const summary = `${name(down)}: ${down.unusable} (${state("ve_state")}, ${state("os_state")})`;
      if (down.slot !== undefined) return fail(summary, `${restart(down)}\n${SEE_THE_LOG}`);
      return fail(
        summary,
        inContainer ? "On the host, `chipmux container-args` gives the flags that add it." : "sudo udevadm trigger",
      );
    }
    const socketOf = ({ slot }: Card) => `${VEOS_FOLDER}/veos${slot}.sock`;
    const silent = cards.find((card) => host.access(socketOf(card)) === "missing");
    if (!silent) return pass(`VEOS is online on ${plural(cards.length, "card")}`);
    return inContainer
      ? fail(
          `VEOS is online, but its sockets were not passed into this container`,
          `Start it with --volume=${VEOS_FOLDER}:${VEOS_FOLDER}`,
        )
      : fail(`${name(silent)} has no VEOS socket, ${socketOf(silent)}`, `${restart(silent)}\n${SEE_THE_LOG}`);
  },
};

const aveo = frameworkCheck<Card>(vedaPytorch, "aveo", (python, _main, { host }) => {
  const onPath = host.env.LD_LIBRARY_PATH?.split(":").find((folder) => python.hasFile(`${folder}/libveo.so.1`));
  const folder = onPath ?? AVEO_FOLDERS.find((path) => host.list(path).includes("libveo.so.1"));
  if (folder) return pass(`AVEO is in ${folder}`);
  return fail(
    "VEDA needs libveo.so.1, which no wheel holds. Without it the extension does not load, though torch.ve still exists",
    "Install NEC's veoffload-aveo package, which comes with VEOS.",
  );
});

const SYMPTOMS: Symptom<Card>[] = [
  {
    id: "ve.log.no-aveo",
    pattern: /libveo\.so\.1: cannot open shared object/,
    checks: ["torch.ve.aveo"],
    explain: () => fail("The job could not find AVEO", `export LD_LIBRARY_PATH=${AVEO_FOLDERS[0]}:$LD_LIBRARY_PATH`),
  },
  {
    id: "ve.log.no-card",
    pattern: /VEDA_ERROR_(?:UNKNOWN_VEDA_ARCHITECTURE|INITIALIZING_DEVICE|INVALID_DEVICE)/,
    checks: ["ve.driver", "ve.nodes", "ve.veos", "env.ve-selection"],
    explain: () =>
      fail(
        "VEDA saw no such card, or a driver too old to name its architecture",
        "Run it under a lease: chipmux run -- COMMAND\nWith an old driver, also set VEDA_ARCH to 1 or 3.",
      ),
  },
  {
    id: "ve.log.no-context",
    pattern: /veo_(?:context_open|proc_create)\b.{0,80}?(?:fail|null)|VEDA_ERROR_CANNOT_CREATE_CONTEXT/i,
    checks: ["ve.driver", "ve.nodes", "ve.veos", "host.memlock", "ve.holders"],
    explain: () =>
      fail(
        "The job could not start a process on its card. Every card and its VEOS are online now",
        `VEOS has the reason. ${SEE_THE_LOG}`,
      ),
  },
  {
    id: "torch.ve.log.no-extension",
    isVague: true,
    pattern: /Unable to (?:load|compile) extension/,
    checks: ["torch.ve.requirements", "torch.ve.libraries", "torch.ve.aveo"],
    explain: () =>
      fail(
        "veda-pytorch could not build its extension, which it compiles on first import",
        "Install a C++ compiler, and a PyTorch that this veda-pytorch supports.",
      ),
  },
];

export const veCheckup: Checkup<Card> = {
  noun: "Vector Engine",
  frameworks: [vedaPytorch],
  checks: [veos, selectionCheck, aveo],
  symptoms: SYMPTOMS,
  driverFix: () =>
    "sudo modprobe ve_drv\nIf there is no such module, install NEC's ve_drv-kmod package for this kernel.",
  limits: {},
};
