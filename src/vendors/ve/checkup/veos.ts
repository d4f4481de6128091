import { plural } from "../../../common/text.js";
import { type Check, fail, pass } from "../../checkup.js";
import { type Card, VEOS_FOLDER } from "../discover.js";

export const SEE_THE_LOG = `Its log is in ${VEOS_FOLDER}.`;

export const veosCheck: Check<Card> = {
  id: "ve.veos",
  after: ["ve.driver", "ve.nodes"],
  run({ host, all, inContainer }) {
    const cards = all.filter(({ nodes: [node] }) => node && host.access(node) === "ok");
    const name = (card: Card) => `ve:${all.indexOf(card)}`;
    const restart = ({ nodes }: Card) => `sudo systemctl restart ve-os-launcher@${nodes[0]?.replace("/dev/ve", "")}`;
    const down = cards.find(({ unusable }) => unusable);
    if (down) {
      const state = (file: string) => `${file} ${host.read(`${down.folder}/${file}`)}`;
      const summary = `${name(down)}: ${down.unusable} (${state("ve_state")}, ${state("os_state")})`;
      if (down.slot !== undefined) return fail(summary, `${restart(down)}\n${SEE_THE_LOG}`);
      return fail(
        summary,
        inContainer ? "On the host, `chipmux container-args` gives the flags that add it." : "sudo udevadm trigger",
      );
    }
    const socketOf = ({ slot }: Card) => `${VEOS_FOLDER}/veos${slot}.sock`;
    const silent = cards.find((card) => host.access(socketOf(card)) === "missing");
    if (!silent) return pass(`VEOS is online on ${plural(cards.length, "card")}`);
    return inContainer
      ? fail(
          `VEOS is online, but its sockets were not passed into this container`,
          `Start it with --volume=${VEOS_FOLDER}:${VEOS_FOLDER}`,
        )
      : fail(`${name(silent)} has no VEOS socket, ${socketOf(silent)}`, `${restart(silent)}\n${SEE_THE_LOG}`);
  },
};
