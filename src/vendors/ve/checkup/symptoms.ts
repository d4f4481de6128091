import { fail, type Symptom } from "../../checkup.js";
import type { Card } from "../discover.js";
import { AVEO_FOLDERS } from "./framework.js";
import { SEE_THE_LOG } from "./veos.js";

export const SYMPTOMS: Symptom<Card>[] = [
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
