import type { Vendor } from "../vendor.js";
import { attachChips } from "./attach.js";
import { type Chip, discoverChips } from "./discover.js";
import { findSlice } from "./identity.js";
import { chipGrid, validBlocks } from "./shapes.js";
import { sampleChips } from "./usage.js";

export const tpu: Vendor<Chip> = {
  apiVersion: 1,
  kind: "tpu",
  runtimeLock: { name: "libtpu", path: "/tmp/libtpu_lockfile" },
  discover: discoverChips,
  sampleAll: sampleChips,
  admitsOneOpener: (node) => node.startsWith("/dev/vfio/"),
  validSets: validBlocks,
  grid: chipGrid,
  attach: attachChips,
  slice: findSlice,
};
