import type { Checkup } from "../../checkup.js";
import type { Card } from "../discover.js";
import { aveoCheck, vedaPytorch } from "./framework.js";
import { selectionCheck } from "./selection.js";
import { SYMPTOMS } from "./symptoms.js";
import { veosCheck } from "./veos.js";

export const veCheckup: Checkup<Card> = {
  noun: "Vector Engine",
  frameworks: [vedaPytorch],
  checks: [veosCheck, selectionCheck, aveoCheck],
  symptoms: SYMPTOMS,
  driverFix: () =>
    "sudo modprobe ve_drv\nIf there is no such module, install NEC's ve_drv-kmod package for this kernel.",
  limits: {},
};
