import type { Environment } from "../../host/host.js";
import { SelectionVariables } from "../inherited.js";

/** `VE_NODE_NUMBER` is not among them: it is only a default, which login profiles set. */
export const SELECTION = new SelectionVariables("ve", ["_VENODELIST", "VEDA_VISIBLE_DEVICES"]);

/** The variable that leaves out the card in this slot, if one does. */
export function variableThatHides(slot: number | undefined, values: Environment): string | undefined {
  const listed =
    values._VENODELIST?.match(/\S+/g)?.map((word) => (/^\d+$/.test(word) ? Number(word) : undefined)) ?? [];
  const hasList = values._VENODELIST !== undefined;
  if (hasList && (slot === undefined || !listed.includes(slot))) return "_VENODELIST";

  const text = values.VEDA_VISIBLE_DEVICES?.trim() ?? "";
  if (text === "" || text === "-1") return undefined;
  const numbers = text.split(",").map((entry) => Number.parseInt(entry, 10));
  // With a list, VEDA's numbers are positions in it. Slurm's plugin repeats the slots instead, which narrows nothing.
  if (hasList && numbers.some((position) => listed[position] === undefined)) return undefined;
  const slots = hasList ? numbers.map((position) => listed[position]) : numbers;
  return slots.includes(slot) ? undefined : "VEDA_VISIBLE_DEVICES";
}
