import { plural, splitList } from "../../../common/text.js";
import { type Check, type Exam, fail, pass, warn } from "../../checkup.js";
import type { Chip } from "../discover.js";
import { SELECTING_VARIABLES, selectChips } from "../selection.js";
import { validBlocks } from "../shapes.js";

export const LET_CHIPMUX_SET = "Or let chipmux set the selection and the bounds: chipmux run --chips N -- COMMAND";

/** Each selecting variable that is set, with the chip that each of its items names, if any. */
export function selections({ host, all }: Exam<Chip>) {
  const openable = all.filter((chip) => chip.countedByLibtpu);
  const known = selectChips({ devices: openable, all, isolated: false });
  return SELECTING_VARIABLES.flatMap((variable) => {
    const text = host.env[variable];
    if (!text) return [];
    const byPath = variable === "TPU_VISIBLE_DEVICE_PATHS";
    const items = text.split(",");
    const chips = items.map(
      (item) => known.find(({ path, libtpuIndex }) => item === (byPath ? path : String(libtpuIndex)))?.chip,
    );
    const choices = known.map(({ path, libtpuIndex }) => (byPath ? path : String(libtpuIndex))).sort();
    return { variable, text, items, chips, choices };
  });
}

export function selectedChips(exam: Exam<Chip>): Chip[] {
  const [selection] = selections(exam);
  return exam.all.filter((chip) => selection?.chips.includes(chip) ?? chip.countedByLibtpu);
}

export const selectionCheck: Check<Chip> = {
  id: "env.tpu-selection",
  after: ["tpu.driver", "tpu.nodes"],
  run(exam) {
    const [selection, ...overridden] = selections(exam);
    if (!selection) return undefined;
    const { variable, text, items, chips, choices } = selection;
    const setting = `${variable}=${text}`;
    const fix = `unset ${variable}\n${LET_CHIPMUX_SET}`;
    if (/\s/.test(text) && splitList(text).length > 0) {
      return fail(`libtpu stops reading ${setting} at the space`, `export ${variable}=${splitList(text).join(",")}`);
    }
    const unknown = items.filter((_, index) => !chips[index]);
    if (unknown.length > 0) {
      const what = unknown.length === items.length ? "matches no chip" : `names ${unknown.join(",")}, which is no chip`;
      const paired = exam.all[0]?.generation.functions === 2 ? "; it counts chips, each of which is two devices" : "";
      return fail(`${setting} ${what}: libtpu knows ${choices.join(",")}${paired}`, fix);
    }

    const chosen = selectedChips(exam);
    const ids = chosen.map((chip) => `tpu:${exam.all.indexOf(chip)}`).join(",");
    const isChosen = (block: readonly (Chip | undefined)[]) =>
      block.length === chosen.length && chosen.every((chip) => block.includes(chip));
    if (chosen.length < exam.all.length && !validBlocks(exam.all, chosen.length).some(isChosen))
      return fail(`${setting} means ${ids}, which are not wired as one block`, fix);
    const differing = overridden.find((other) => !isChosen(other.chips));
    if (differing) {
      return warn(
        `${setting} overrides ${differing.variable}=${differing.text}, which names other chips`,
        `unset ${differing.variable}`,
      );
    }
    return pass(`${variable} selects ${plural(chosen.length, "chip")}: ${ids}`);
  },
};
