import { Plugin } from "../../src/compute/drivers/pjrt/api/plugin.js";
import type { Cell } from "../../src/compute/drivers/pjrt/cell.js";
import { Accelerator } from "../../src/index.js";
import { testState } from "../support/state.js";
import { PROGRAM_CACHE, xlaCpu } from "./peers.js";

const open = () => new Accelerator("pjrt:0", { plugin: xlaCpu(), env: { CHIPMUX_CACHE_DIR: PROGRAM_CACHE } });

testState({
  device: open(),
  open,
  addressOf: (cell) =>
    Plugin.start(xlaCpu())
      .call("Buffer_UnsafePointer", { buffer: (cell as Cell).buffers[0] })
      .pointer("buffer_pointer"),
  programs: 30,
});
