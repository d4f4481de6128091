import { range } from "../../common/collections.js";
import { packagePath } from "../../common/package.js";
import type { Host } from "../../host/host.js";
import {
  boundsVariables,
  type Peer,
  processAddresses,
  processVariables,
  type SelectedChip,
  selectionVariables,
} from "./selection.js";

const LAUNCH_PLAN_VARIABLE = "CHIPMUX_TPU_LAUNCH";
export const HOOK_FOLDER = packagePath("python", "chipmux", "launch_hook");

/** Variables to set in one process. An empty value makes libtpu pass over a selection variable. */
type Variables = Record<string, string>;

interface LauncherPlan {
  /** For a process that runs by itself. */
  alone: Variables;
  ranks: Variables[];
  /** Why the launcher cannot start its ranks on this lease. */
  refusal?: string;
}

/**
 * torch_xla and TorchTPU start a process per device, count those devices on the PCI bus, and give rank N chip N.
 * No inherited environment can correct that, since each rank needs its own. So the job's Python gets a start-up hook
 * that applies these per-rank variables when one of the two is imported, and does nothing otherwise.
 */
export function launcherVariables(host: Host, selected: SelectedChip[], bounds: string): Variables {
  const port = String(selected[0]?.port("rendezvous"));
  return {
    // torch.distributed and torchrun each default to one port for the whole host.
    ...(usersOwnPort(host) ? {} : { MASTER_PORT: port, PET_MASTER_PORT: port }),
    PYTHONPATH: [HOOK_FOLDER, ...usersOwnPythonPath(host)].join(":"),
    [LAUNCH_PLAN_VARIABLE]: JSON.stringify({
      torch_xla: planTorchXla(selected, bounds),
      torch_tpu: planTorchTpu(selected, bounds),
    }),
  };
}

/** Takes back what `launcherVariables` has added to an environment that is now being inherited. */
export function undoEarlierSplit(host: Host): { restored: Variables; obsolete: string[] } {
  if (!host.env[LAUNCH_PLAN_VARIABLE]) return { restored: {}, obsolete: [] };
  const pythonPath = usersOwnPythonPath(host).join(":");
  return {
    restored: pythonPath ? { PYTHONPATH: pythonPath } : {},
    obsolete: [LAUNCH_PLAN_VARIABLE, "PYTHONPATH", ...(usersOwnPort(host) ? [] : ["MASTER_PORT", "PET_MASTER_PORT"])],
  };
}

function usersOwnPythonPath({ env }: Host): string[] {
  return env.PYTHONPATH ? env.PYTHONPATH.split(":").filter((entry) => entry !== HOOK_FOLDER) : [];
}

function usersOwnPort({ env }: Host): boolean {
  if (env[LAUNCH_PLAN_VARIABLE]) return env.MASTER_PORT !== env.PET_MASTER_PORT;
  return Boolean(env.MASTER_PORT || env.PET_MASTER_PORT);
}

function planTorchXla(selected: SelectedChip[], bounds: string): LauncherPlan {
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
function planTorchTpu(selected: SelectedChip[], bounds: string): LauncherPlan {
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
