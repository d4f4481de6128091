import { splitList } from "../../common/text.js";
import type { Host } from "../../host/host.js";
import type { Attachment, AttachRequest, Vendor, VendorHolder } from "../vendor.js";
import { type Card, discoverCards, slotVariables, VEOS_FOLDER } from "./discover.js";
import { SELECTION } from "./selection.js";
import { readSensors } from "./sensors.js";

/** The programs that run a host program's offloaded half on the card. */
const OFFLOAD_RUNNER = /aveorun|veorun/;

/** Asks the driver for its tasks. Openers will not do: VEOS and the monitor keep every card open. */
function cardHolders(host: Host, { folder }: Card): VendorHolder[] {
  if (folder === undefined) return [];
  const threadsIn = (file: string) =>
    splitList(host.read(`${folder}/${file}`))
      .map(Number)
      .filter(Number.isInteger);
  const dead = threadsIn("task_id_dead");
  const holders = new Map<number, VendorHolder>();
  for (const thread of threadsIn("task_id_all")) {
    // Every task of another PID namespace reads 0, so each dead one cancels a single entry.
    if (dead.includes(thread)) {
      dead.splice(dead.indexOf(thread), 1);
      continue;
    }
    const owner = host.processOf(thread);
    const pid = owner?.pid ?? thread;
    holders.set(pid, owner && OFFLOAD_RUNNER.test(owner.command) ? { pid, jobPid: owner.parentPid } : { pid });
  }
  return [...holders.values()];
}

function attachCards(host: Host, { devices, all, isolated }: AttachRequest<Card>): Attachment {
  const slots = devices.map(({ slot }) => String(slot));
  // Beside a scheduler's list it names the half of a partitioned card that was assigned.
  const half = SELECTION.inherited(host.env).values._VENODELIST === undefined ? undefined : host.env._VENUMALIST;
  const attachment = {
    env: {
      // The list gives a job both halves of a partitioned card.
      _VENODELIST: slots.join(" "),
      VE_NODE_NUMBER: slots[0] as string,
      ...(half === undefined ? {} : { _VENUMALIST: half }),
      ...(isolated ? slotVariables(all) : {}),
    },
    // Once the list is set, VEDA reads its own variable as positions in it, and may find no card.
    unset: ["VEDA_VISIBLE_DEVICES", ...(half === undefined ? ["_VENUMALIST"] : [])],
    mounts: [VEOS_FOLDER],
    locksMemory: true,
  };
  return SELECTION.saveIn(attachment, host.env, isolated);
}

export const ve: Vendor<Card> = {
  apiVersion: 1,
  kind: "ve",
  monitorsKeepNodesOpen: true,
  discover: discoverCards,
  sample: readSensors,
  holders: cardHolders,
  attach: attachCards,
};
