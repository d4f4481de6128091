import { usageError } from "../../common/errors.js";
import { Machine } from "../../host/machine.js";
import { ownUid } from "../../host/users.js";
import { type Claim, readLeases } from "../../inventory/claims.js";
import { parseDeviceIds } from "../../inventory/discovery.js";
import { endClaim, findOwnClaim } from "../../lease/cancel.js";
import { defineCommand, JSON_FLAG } from "../command.js";
import { print, printJson, warn } from "../output.js";

export const command = defineCommand({
  usage: "[ID|DEVICE...] [OPTIONS]",
  details: "With no argument it ends all of them. Nothing is stopped: a job on the devices keeps them until it ends.",
  flags: JSON_FLAG,
  mostOperands: Number.POSITIVE_INFINITY,
  async run({ json }, names) {
    const machine = new Machine(process.env, warn);
    const own = readLeases(machine).filter(({ type, uid }) => type === "hold" && uid === ownUid());
    const named = names.flatMap((name) => (name.includes(":") ? holdsOn(own, name) : holdWithId(machine, name)));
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

function holdWithId(machine: Machine, id: string): Claim {
  const claim = findOwnClaim(machine, id);
  if (claim.type === "hold") return claim;
  throw usageError(`${claim.id} is a job, not a hold`, `To stop it, run: chipmux cancel ${claim.id}`);
}
