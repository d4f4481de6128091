import { readdirSync } from "node:fs";
import { scratchFolder } from "./scratch.js";

const [python] = readdirSync(".interop/xla-cpu/lib");

/** The settings for XLA's CPU plugin, with a cache that starts empty. */
export const XLA_CPU = {
  CHIPMUX_PJRT_PLUGIN: `.interop/xla-cpu/lib/${python}/site-packages/xla_plugins/xla_cpu_pjrt/xla_cpu_pjrt.so`,
  CHIPMUX_CACHE_DIR: scratchFolder(),
};
