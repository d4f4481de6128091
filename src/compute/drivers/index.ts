import type { Driver } from "../driver.js";
import { ortDriver } from "./ort/index.js";
import { pjrtDrivers } from "./pjrt/index.js";

export const DRIVERS: readonly Driver[] = [ortDriver, ...pjrtDrivers];
