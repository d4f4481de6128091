import type { Driver } from "../driver.js";
import { ortDriver } from "./ort/index.js";

export const DRIVERS: readonly Driver[] = [ortDriver];
