import { deepStrictEqual, notDeepStrictEqual, ok } from "node:assert";
import { range } from "../common/collections.js";
import { type ConformanceResult, checkRules } from "../common/conformance.js";
import { validate } from "../common/validate.js";
import type { Environment } from "../host/host.js";
import { Machine } from "../host/machine.js";
import { discoverKind, type FoundDevice } from "../inventory/discovery.js";
import { findOpeners } from "../inventory/openers.js";
import { attachmentSchema, holdersSchema, readingsSchema, vendorSchema } from "../vendors/contract.js";
import type { Attachment, Vendor, VendorDevice } from "../vendors/vendor.js";
import { applyAttachment } from "./attach.js";

/** Keeps the number of attachments that are compared with each other small on a host with many devices. */
const MOST_SETS = 12;

/**
 * Holds a vendor to the rules that chipmux relies on. It needs a host with at least one usable device of that kind:
 * the real one, or a tree named by `env.CHIPMUX_ROOT`. It takes no lease and changes nothing.
 */
export async function checkVendor<D extends VendorDevice>(
  vendor: Vendor<D>,
  { env = process.env }: { env?: Environment } = {},
): Promise<ConformanceResult[]> {
  return checkRules(RULES, (check) => check(new Subject(vendor, env)));
}

class Subject {
  readonly vendor: Vendor;
  readonly env: Environment;
  readonly machine: Machine;

  constructor(vendor: Vendor, env: Environment) {
    this.vendor = vendor;
    this.env = env;
    this.machine = new Machine(env);
  }

  /** @param overrides Changes what the host shows. */
  find(overrides: Partial<Machine> = {}): Promise<FoundDevice[]> {
    return discoverKind(Object.assign(new Machine(this.env), overrides), this.vendor);
  }

  /** Some sets of usable devices that could be leased, and a way to attach them. */
  async leases() {
    const found = await this.find();
    const all = found.map(({ device }) => device);
    const usable = found.filter(({ unusable }) => !unusable).map(({ device }) => device);
    const valid = this.vendor.validSets
      ? range(all.length).flatMap((n) => this.vendor.validSets?.(all, n + 1) ?? [])
      : usable.map((device) => [device]);
    const sets = valid.filter((set) => set.every((device) => usable.includes(device))).slice(-MOST_SETS);
    const attach = async (devices: VendorDevice[], env = this.env): Promise<Attachment> => {
      const request = { devices, all, isolated: false, joinSlice: false };
      return validate(attachmentSchema, await this.vendor.attach(new Machine(env), request));
    };
    return { sets, attach };
  }
}

const RULES: Record<string, (subject: Subject) => Promise<void>> = {
  "has the members of a vendor": async ({ vendor }) => void validate(vendorSchema, vendor),

  "finds a usable device on this host": async (subject) => {
    const found = await subject.find();
    ok(
      found.some(({ unusable }) => !unusable),
      found[0]?.unusable ?? "it found no device",
    );
  },

  "finds nothing on an empty host": async (subject) => {
    const nothing = () => undefined;
    deepStrictEqual(
      await subject.find({
        read: nothing,
        linkName: nothing,
        pciAddressOf: nothing,
        list: () => [],
        access: () => "missing",
      }),
      [],
    );
  },

  "gives the same devices in the same order, however folders are sorted": async (subject) => {
    const identify = (found: FoundDevice[]) =>
      found.map(({ device, lockPath }) => [device.model, device.nodes, lockPath]);
    const reversed = await subject.find({ list: (path) => subject.machine.list(path).reverse() });
    deepStrictEqual(identify(reversed), identify(await subject.find()));
  },

  "shares no lock file or node between devices": async (subject) => {
    const paths = (await subject.find()).flatMap(({ device, lockPath }) => [
      ...device.nodes,
      ...(lockPath ? [lockPath] : []),
    ]);
    deepStrictEqual([...new Set(paths)], paths);
  },

  "lists a device whose node is forbidden as unusable": async (subject) => {
    const found = await subject.find({ access: () => "denied" });
    deepStrictEqual(found.length, (await subject.find()).length);
    for (const { id, device } of found) ok(device.nodes.length === 0 || device.unusable, `${id} is said to be usable`);
  },

  "reports readings and holders in range, and leaves no node open": async (subject) => {
    const { vendor, machine } = subject;
    const uses = (await subject.find()).map(({ device }) => ({ device, pids: [] }));
    for (const readings of (await vendor.sampleAll?.(machine, uses)) ?? []) validate(readingsSchema, readings);
    for (const { device } of uses) {
      validate(readingsSchema, (await vendor.sample?.(machine, device)) ?? {});
      validate(holdersSchema, (await vendor.holders?.(machine, device, [])) ?? []);
      if (vendor.monitorsKeepNodesOpen) continue;
      for (const [node, pids] of findOpeners(machine, device.nodes, [process.pid]).byNode)
        ok(pids.size === 0, `${node} is open`);
    }
  },

  "offers sets of the size asked for, made of its own devices": async (subject) => {
    const all = (await subject.find()).map(({ device }) => device);
    for (const count of range(all.length + 1).map((n) => n + 1)) {
      for (const set of subject.vendor.validSets?.(all, count) ?? []) {
        ok(
          set.length === count && all.filter((device) => set.includes(device)).length === count,
          `a set of ${count} is wrong`,
        );
      }
    }
  },

  "attaches different sets differently": async (subject) => {
    const { sets, attach } = await subject.leases();
    ok(sets.length > 0, "no set can be leased");
    const attachments = await Promise.all(sets.map((set) => attach(set)));
    for (const [index, attachment] of attachments.entries()) {
      for (const earlier of attachments.slice(0, index)) notDeepStrictEqual(attachment, earlier);
    }
  },

  "replaces or removes what another lease has left in the environment": async (subject) => {
    const { sets, attach } = await subject.leases();
    for (const set of sets) {
      const clean = applyAttachment(subject.env, await attach(set));
      for (const other of sets) {
        const inherited = applyAttachment(subject.env, await attach(other));
        deepStrictEqual(applyAttachment(inherited, await attach(set, inherited)), clean);
      }
    }
  },
};
