// A whole vendor, for an imaginary FPGA card whose driver makes /dev/fpgaN and /sys/class/fpga/fpgaN.
// Load it with:  CHIPMUX_PLUGINS=./fpga-vendor.mjs chipmux ls

const PCI_VENDOR = 0x1234;
const PCI_DEVICE = 0xf9a0;
const HOTTEST_CELSIUS = 90;

/**
 * A reading that is not known stays undefined.
 * @param {import("chipmux").Host} host
 * @param {import("chipmux").VendorDevice} card
 */
function temperatureOf(host, { number }) {
  const millidegrees = host.readNumber(`/sys/class/fpga/fpga${number}/temperature`);
  return millidegrees === undefined ? undefined : millidegrees / 1000;
}

/** @type {import("chipmux").Vendor} */
export default {
  apiVersion: 1,
  kind: "fpga",

  // Start from PCI, so that a card with no driver is still listed, with the reason.
  discover(host) {
    const names = host.list("/sys/class/fpga");
    const cards = host.pci(PCI_VENDOR).filter(({ deviceId }) => deviceId === PCI_DEVICE);
    return cards.map(({ address, numaNode }) => {
      const card = { model: "Example FPGA", pci: address, numaNode };
      const name = names.find((candidate) => host.pciAddressOf(`/sys/class/fpga/${candidate}`) === address);
      if (name === undefined) return { ...card, nodes: [], unusable: "the fpga driver is not bound" };

      const node = `/dev/${name}`;
      const access = host.access(node);
      const unusable = access === "ok" ? undefined : `${node} is ${access}`;
      return { ...card, nodes: [node], unusable, number: Number(name.slice("fpga".length)) };
    });
  },

  sample: (host, card) => ({ temperatureCelsius: temperatureOf(host, card) }),

  // These cards work alone, or in the pairs that a bridge cable joins.
  validSets(all, count) {
    if (count === 1) return all.map((card) => [card]);
    if (count !== 2) return [];
    return all.flatMap((_, index) => (index % 2 === 1 ? [all.slice(index - 1, index + 1)] : []));
  },

  // `chipmux doctor` checks drivers, nodes and holders by itself. This one is shown as fpga.cooling.
  checks(host, all) {
    const hot = all.filter((card) => (temperatureOf(host, card) ?? 0) > HOTTEST_CELSIUS).map(({ pci }) => pci);
    if (hot.length === 0) return [{ name: "cooling", status: "pass", summary: "No card is too hot" }];
    return [{ name: "cooling", status: "warn", summary: `Too hot: ${hot.join(", ")}`, fix: "Check the fans." }];
  },

  attach(_host, { devices }) {
    return {
      env: { FPGA_VISIBLE_CARDS: devices.map(({ number }) => number).join(",") },
      unset: ["FPGA_DEFAULT_CARD"],
    };
  },
};
