import type { Vendor } from "../vendor.js";
import { attachChips } from "./attach.js";
import { type Chip, discoverChips } from "./discover.js";
import { findSlice } from "./identity.js";
import { validBlocks } from "./shapes.js";

export const tpu: Vendor<Chip> = {
  apiVersion: 1,
  kind: "tpu",
  runtimeLock: { name: "libtpu", path: "/tmp/libtpu_lockfile" },
  discover: discoverChips,
  validSets: validBlocks,
  attach: attachChips,
  slice: findSlice,
};
