import { splitList } from "../../../common/text.js";
import { type Check, type Finding, fail, pass, warn } from "../../checkup.js";
import type { Card } from "../discover.js";

const OR_ASK = "If a scheduler has set it, ask that for the cards instead.";

/** Slots with spaces between them. */
function nodeListProblem(text: string, slots: string[]): Finding | undefined {
  const listed = splitList(text);
  const fix = `unset _VENODELIST\n${OR_ASK}`;
  if (listed.length === 0) return fail("_VENODELIST is empty, which hides every card", fix);
  if (text.includes(","))
    return fail("_VENODELIST takes spaces, not commas", `export _VENODELIST='${listed.join(" ")}'`);
  const unknown = listed.find((slot) => !slots.includes(slot));
  return unknown ? fail(`_VENODELIST names slot ${unknown}, and the slots are ${slots.join(", ")}`, fix) : undefined;
}

/** Numbers with commas between them, each with a `.0` or `.1` for a half. They are positions in a node list, if any. */
function vedaProblem(text: string, cards: (Card | undefined)[], byPosition: boolean): Finding | undefined {
  const items = splitList(text);
  const fix = `unset VEDA_VISIBLE_DEVICES\n${OR_ASK}`;
  if (items.length === 0 || text.trim() === "-1")
    return warn(`VEDA_VISIBLE_DEVICES is "${text}", which gives VEDA every card, the opposite of CUDA's rule`, fix);
  if (/\d\s+\d/.test(text))
    return fail("VEDA_VISIBLE_DEVICES takes commas, not spaces", `export VEDA_VISIBLE_DEVICES=${items.join(",")}`);
  const cardOf = (item: string) => {
    const number = Number(item.match(/^(\d+)(?:\.[01])?$/)?.[1]);
    return byPosition ? cards[number] : cards.find((card) => card?.slot === number);
  };
  const unknown = items.find((item) => !cardOf(item));
  if (unknown) {
    const counting = byPosition ? "; with _VENODELIST set it counts positions in that list, from 0" : "";
    return fail(`VEDA_VISIBLE_DEVICES names ${unknown}, which is no card${counting}`, fix);
  }
  const isHalved = (item: string) => !item.includes(".") && cardOf(item)?.details?.partitioned;
  if (!items.some(isHalved)) return undefined;
  const halves = items.map((item) => (isHalved(item) ? `${item}.0,${item}.1` : item));
  return warn(
    `Card ${items.find(isHalved)} is partitioned into two devices, and its bare number selects only the first`,
    `export VEDA_VISIBLE_DEVICES=${halves.join(",")}`,
  );
}

export const selectionCheck: Check<Card> = {
  id: "env.ve-selection",
  after: ["ve.driver", "ve.nodes"],
  run({ host, all }) {
    const { _VENODELIST: list, VEDA_VISIBLE_DEVICES: visible, VE_NODE_NUMBER: first } = host.env;
    if (list === undefined && visible === undefined && !first) return undefined;
    const slots = all.flatMap(({ slot }) => (slot === undefined ? [] : String(slot)));
    const allowed = list === undefined ? slots : splitList(list);
    const cards = allowed.map((slot) => all.find((card) => String(card.slot) === slot));
    const problem = list === undefined ? undefined : nodeListProblem(list, slots);
    if (problem) return problem;
    if (first && !allowed.includes(first)) {
      const summary = `VE_NODE_NUMBER=${first} is not among the slots that a job may use: ${allowed.join(", ")}`;
      return fail(summary, `export VE_NODE_NUMBER=${allowed[0]}`);
    }
    const vedas = visible === undefined ? undefined : vedaProblem(visible, cards, list !== undefined);
    return vedas ?? pass("The variables select cards that exist");
  },
};
