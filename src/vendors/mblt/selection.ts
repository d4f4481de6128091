import type { Environment } from "../../host/host.js";
import { SelectionVariables } from "../inherited.js";

const NAMES = ["QBRUNTIME_VISIBLE_DEVICES", "MACCEL_VISIBLE_DEVICES"];

export const SELECTION = new SelectionVariables("mblt", NAMES);

/** The variable that leaves out the node with this number, if one does. An empty one shows all; -1 or a word, none. */
export function variableThatHides(number: number | undefined, values: Environment): string | undefined {
  return NAMES.find((name) => {
    const text = values[name]?.trim();
    if (!text) return false;
    const entries = text.split(",").flatMap((entry) => entry.trim() || []);
    return !entries.every((entry) => /^\d+$/.test(entry)) || !entries.some((entry) => Number(entry) === number);
  });
}
