import type { Driver } from "../driver.js";
import { ortDriver } from "./ort/index.js";
import { pjrtDrivers } from "./pjrt/index.js";
import { qbDriver } from "./qb/index.js";
import { vedaDriver } from "./veda/index.js";

export const DRIVERS: readonly Driver[] = [ortDriver, ...pjrtDrivers, vedaDriver, qbDriver];
