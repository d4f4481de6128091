import { usageError } from "../../common/errors.js";
import { Machine } from "../../host/machine.js";
import { ownUid } from "../../host/users.js";
import { type Claim, readLeases } from "../../inventory/claims.js";
import { parseDeviceIds } from "../../inventory/discovery.js";
import { findTargets, requireOwner } from "../../job/find.js";
import { endClaim } from "../../lease/cancel.js";
import { defineCommand, JSON_FLAG } from "../command.js";
import { print, printJson, warn } from "../output.js";

export const command = defineCommand({
  usage: "[ID|NAME|DEVICE...] [OPTIONS]",
  details:
    "With no argument it ends all your holds. It stops no job: one that is running keeps its devices until it ends.",
  flags: JSON_FLAG,
  mostOperands: Number.POSITIVE_INFINITY,
  offers: "holds",
  async run({ json }, names) {
    const machine = new Machine(process.env, warn);
    const own = readLeases(machine).filter(({ type, uid }) => type === "hold" && uid === ownUid());
    const named = names.flatMap((name) =>
      /^\s*\w+:\d/.test(name) && !own.some((hold) => hold.name === name)
        ? holdsOn(own, name)
        : holdsNamed(machine, name),
    );
    const holds = names.length === 0 ? own : [...new Map(named.map((hold) => [hold.id, hold])).values()];
    await Promise.all(holds.map((hold) => endClaim(machine, hold)));
    if (json) printJson({ schema: 1, released: holds.map(({ id, devices }) => ({ id, devices })) });
    else if (holds.length === 0) print("You have no hold.");
    else for (const { id, devices } of holds) print(`Released ${devices.join(",")} (${id}).`);
    if (holds.some(({ id }) => id === process.env.CHIPMUX_LEASE)) {
      warn(
        "this shell still has the hold's variables, which now select devices that are not yours; use `chipmux run` or a new shell",
      );
    }
    return 0;
  },
});

function holdsOn(own: Claim[], typedIds: string): Claim[] {
  return parseDeviceIds([typedIds]).map((id) => {
    const hold = own.findLast(({ devices }) => devices.includes(id));
    if (hold) return hold;
    throw usageError(`you have no hold on ${id}`, "See `chipmux queue`.");
  });
}

function holdsNamed(machine: Machine, typed: string): Claim[] {
  return findTargets(machine, [typed]).map((target) => {
    requireOwner(target, "end it");
    if (target.claim?.type === "hold") return target.claim;
    throw usageError(`${target.id} is a job, not a hold`, `To stop it, run: chipmux cancel ${target.id}`);
  });
}
