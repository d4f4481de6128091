import { groupBy } from "../../common/collections.js";
import { ChipmuxError } from "../../common/errors.js";
import { containerArguments } from "../../export/container/arguments.js";
import { cdiSpec, describable } from "../../export/container/cdi.js";
import { removeOtherSpecs, writeSpecs } from "../../export/container/cdi-folder.js";
import { containerNeeds } from "../../export/container/needs.js";
import { Machine } from "../../host/machine.js";
import { discover, idsOf } from "../../inventory/discovery.js";
import { type ChosenKind, chooseKind } from "../../lease/choose-kind.js";
import { defineCommand, JSON_FLAG } from "../command.js";
import { print, printJson, say, warn } from "../output.js";

export const command = defineCommand({
  usage: "[--kind KIND] [--output DIR]",
  details:
    "  sudo chipmux cdi --output /var/run/cdi\n" +
    "  podman run --device chipmux.dev/tpu=all IMAGE\n" +
    "tpu=0 gives a container that device's nodes. tpu=all and tpu=set-0_1 also set the variables that its runtime needs.",
  flags: {
    kind: { value: "KIND", short: "k", help: "only this kind; needed without --output if the host has several" },
    output: { value: "DIR", short: "o", help: "write a file for each kind there, instead of printing" },
    ...JSON_FLAG,
  },
  async run({ kind, output, json }) {
    const machine = new Machine(process.env, warn);
    if (output === undefined) {
      printJson(await cdiSpec(machine, await chooseKind(machine, kind, undefined)));
      return 0;
    }
    const kinds = kind === undefined ? await usableKinds(machine) : [await chooseKind(machine, kind, undefined)];
    const specs = await Promise.all(kinds.map((one) => cdiSpec(machine, one)));
    const files = writeSpecs(output, specs);
    if (kind === undefined) removeOtherSpecs(output, files);
    if (json) printJson({ schema: 1, files });
    else for (const file of files) print(file);
    for (const one of kinds) await mentionWhatCdiLacks(machine, one);
    return 0;
  },
});

async function usableKinds(machine: Machine): Promise<ChosenKind[]> {
  const present = [...groupBy(await discover(machine), ({ vendor }) => vendor)].map(([vendor, all]) => ({
    vendor,
    all,
  }));
  const usable = present.filter(({ all }) => describable(machine, all).length > 0);
  if (usable.length > 0) return usable;
  throw new ChipmuxError(
    "NO_ACCELERATOR",
    "this host has no usable accelerator",
    "Run this on the host, not in a container.",
  );
}

async function mentionWhatCdiLacks(machine: Machine, { vendor, all }: ChosenKind): Promise<void> {
  const needs = await containerNeeds(machine, idsOf(all));
  const rest = containerArguments({ ...needs, nodes: [], mounts: [], groups: [], env: {} });
  if (rest.length > 0)
    say(`a container with ${vendor.kind} devices also needs ${rest.join(" ")}, which CDI cannot set`);
}
