import { readFileSync } from "node:fs";
import { formatDuration } from "../../common/duration.js";
import { errnoOf, usageError } from "../../common/errors.js";
import { Machine } from "../../host/machine.js";
import { ownUid, requireUid, uidOf, userName } from "../../host/users.js";
import { loadVendors } from "../../inventory/registry.js";
import { allowanceOf, POLICY_FILE, parsePolicy, readPolicyFile, warnOfUnknownKinds } from "../../lease/policy.js";
import { defineCommand, JSON_FLAG } from "../command.js";
import { print, printJson, warn } from "../output.js";
import { printPairs } from "../table.js";

export const command = defineCommand({
  usage: "[FILE] [OPTIONS]",
  details: `It reads ${POLICY_FILE}. Give it a FILE to check a new policy before you put it in place.`,
  flags: { user: { value: "USER", short: "u", help: "show this user's limits instead of yours" }, ...JSON_FLAG },
  mostOperands: 1,
  async run(values, [file]) {
    const machine = new Machine(process.env, warn);
    const source = file ?? POLICY_FILE;
    const policy = parsePolicy(file === undefined ? readPolicyFile(machine) : readDraft(file), source);
    const vendors = await loadVendors(machine);
    warnOfUnknownKinds(machine, policy, vendors, source);
    for (const name of policy.keys())
      if (name !== "" && uidOf(name) === undefined)
        warn(`${source} has a section for "${name}", who is not a user here`);

    const uid = values.user === undefined ? ownUid() : requireUid(values.user);
    const { defaultMs, longestMs, takesTurns } = allowanceOf(policy, uid);
    const limits = vendors.flatMap((vendor) => {
      const { mostDevices } = allowanceOf(policy, uid, vendor);
      return mostDevices === undefined ? [] : [[vendor.kind, mostDevices] as const];
    });
    const user = userName(uid);
    if (values.json) {
      const [defaultSeconds, maxSeconds] = [defaultMs, longestMs].map((ms) => ms && ms / 1000);
      printJson({
        schema: 1,
        user,
        defaultSeconds,
        maxSeconds,
        maxDevices: Object.fromEntries(limits),
        takeTurns: takesTurns,
      });
      return 0;
    }
    print(`For ${user}:`);
    printPairs([
      ["Default time", defaultMs ? formatDuration(defaultMs) : "no limit"],
      ["Longest time", longestMs ? formatDuration(longestMs) : "no limit"],
      ["Most devices", limits.map(([kind, count]) => `${count} ${kind}`).join(", ") || "no limit"],
      ["Order", takesTurns ? "users take turns" : "first come, first served"],
    ]);
    return 0;
  },
});

function readDraft(file: string): string {
  try {
    return readFileSync(file, "utf8");
  } catch (error) {
    throw usageError(`cannot read ${file} (${errnoOf(error)})`, "Name a policy file, or nothing for this host's.");
  }
}
