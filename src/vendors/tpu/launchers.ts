import { range } from "../../common/collections.js";
import type { Variables } from "./selection.js";
import {
  boundsVariables,
  metricsPorts,
  type Peer,
  processAddresses,
  processVariables,
  type SelectedChip,
  selectionVariables,
} from "./selection.js";
import { validBlocks } from "./shapes.js";

interface TorchSettings {
  /** For a process that runs by itself. */
  alone: Variables;
  ranks: Variables[];
  /** Why the launcher cannot start its ranks on this lease. */
  refusal?: string;
}

/** For one process that has these chips, which are part of a host, to itself. */
export function blockVariables(selected: SelectedChip[], bounds: string): Variables {
  return {
    ...selectionVariables(selected),
    ...boundsVariables(bounds, "1,1,1"),
    ...processVariables([{ selected: selected[0] as SelectedChip, core: 0 }], 0),
    TPU_RUNTIME_METRICS_PORTS: selected.flatMap(({ chip }) => metricsPorts(chip)).join(","),
  };
}

/** What the start-up hook gives each process that a framework starts on part of a host. */
export function launcherSettings(selected: SelectedChip[], boundsOf: (count: number) => string): object {
  return { ...torchSettings(selected, boundsOf(selected.length)), ray: raySettings(selected, boundsOf) };
}

/** torch_xla and TorchTPU start a process per device, count those devices on the PCI bus, and give rank N chip N. */
function torchSettings(selected: SelectedChip[], bounds: string): Record<string, TorchSettings> {
  return { torch_xla: torchXlaSettings(selected, bounds), torch_tpu: torchTpuSettings(selected, bounds) };
}

/**
 * Ray narrows a worker with `TPU_VISIBLE_CHIPS` and the older bounds, which the lease's paths and newer bounds outrank.
 * So a worker gets all that a lease of its chips would have.
 */
function raySettings(selected: SelectedChip[], boundsOf: (count: number) => string): object {
  const chips = selected.map(({ chip }) => chip);
  const blocks = range(chips.length)
    .flatMap((fewer) => validBlocks(chips, fewer + 1))
    .map((block) => selected.filter(({ chip }) => block.includes(chip)));
  const workers = blocks.map((block) => {
    const bounds = boundsOf(block.length);
    const variables = blockVariables(block, bounds);
    return [
      variables.TPU_VISIBLE_CHIPS,
      { variables, ...(block.length < chips.length && torchSettings(block, bounds)) },
    ];
  });
  return { wiringOrder: selected.map(({ libtpuIndex }) => String(libtpuIndex)), workers: Object.fromEntries(workers) };
}

function torchXlaSettings(selected: SelectedChip[], bounds: string): TorchSettings {
  const peers = selected.map((chip) => ({ selected: chip, core: 0 }));
  const variables = (group: Peer[], rank: number, processBounds: string) => ({
    ...selectionVariables([(group[rank] as Peer).selected]),
    ...boundsVariables("1,1,1", processBounds),
    ...processVariables(group, rank),
  });
  const alone = variables(peers.slice(0, 1), 0, "1,1,1");
  if (peers.length > 1 && selected.some(({ chip }) => chip.generation.functions > 1)) {
    const refusal =
      "torch_xla starts a process per core on this TPU, which is known to work only on a whole host. " +
      "Lease one chip or all of them, or use SPMD mode, which needs one process.";
    return { alone, ranks: [], refusal };
  }
  return { alone, ranks: peers.map((_, rank) => variables(peers, rank, bounds)) };
}

/** TorchTPU drives each core of a two-function chip from its own process, and then numbers cores instead of chips. */
function torchTpuSettings(selected: SelectedChip[], bounds: string): TorchSettings {
  const cores = selected[0]?.chip.generation.functions ?? 1;
  const peers = selected.flatMap((chip) => range(cores).map((core) => ({ selected: chip, core })));
  const select = ({ selected: { libtpuIndex }, core }: Peer) => ({
    TPU_VISIBLE_DEVICES: String(libtpuIndex * cores + core),
    // A path would outrank the index, and cannot name a second core.
    TPU_VISIBLE_DEVICE_PATHS: "",
  });
  const group = {
    TORCH_TPU_TOPOLOGY: cores > 1 ? `${bounds},${cores}` : bounds,
    TORCH_TPU_SLICEBUILDER_ADDRESSES: processAddresses(peers),
  };
  // Alone, some releases narrow themselves to one device and some do not, so a core's number could be read as a
  // chip's. The paths stay there, to outrank it.
  const { TPU_VISIBLE_DEVICES } = select(peers[0] as Peer);
  const alone = cores > 1 ? { TPU_VISIBLE_DEVICES } : select(peers[0] as Peer);
  return { alone, ranks: peers.map((peer) => ({ ...select(peer), ...group })) };
}
