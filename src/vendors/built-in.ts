import { cpu } from "./cpu/index.js";
import { cuda } from "./cuda/index.js";
import { mblt } from "./mblt/index.js";
import { tpu } from "./tpu/index.js";
import { ve } from "./ve/index.js";
import type { Vendor } from "./vendor.js";

export const BUILT_IN_VENDORS: readonly Vendor[] = [tpu, ve, mblt, cuda, cpu];
