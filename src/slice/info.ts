import { parseAcceleratorType } from "../vendors/tpu/accelerator-type.js";
import { drawTopology } from "./drawing.js";

export interface SliceInfo {
  schema: 1;
  /** The official name, whichever alias was given. */
  type: string;
  generation: string;
  chips: number;
  hosts: number;
  chipsPerHost: number;
  /** Such as `2x2x4`. */
  topology: string;
}

export function sliceInfo(name: string): SliceInfo {
  const { type, generation, chips, hosts, chipsPerHost, topology } = parseAcceleratorType(name);
  return { schema: 1, type, generation: generation.name, chips, hosts, chipsPerHost, topology: topology.join("x") };
}

export function drawSlice(name: string, columns: number): string[] {
  return drawTopology(parseAcceleratorType(name), columns);
}
