import { basename } from "node:path";
import { type ErrorDescription, errorFrom } from "../../../common/errors.js";
import { Machine } from "../../../host/machine.js";
import { discoverCards } from "../../../vendors/ve/discover.js";
import { ve } from "../../../vendors/ve/index.js";
import { NUMERIC_DTYPES } from "../../array/dtype.js";
import type { Backend, Driver, PinnedAllocator, Target } from "../../driver.js";
import { plainPages } from "../host-memory.js";
import { refuseIfSimulated } from "../simulated.js";
import { Channel } from "./channel.js";
import { loadVeda, textFrom } from "./library.js";
import { namedFolders } from "./locate.js";
import { modulesOn } from "./modules.js";
import { ordinalOf, startVeda, withStdoutOnStderr } from "./runtime.js";
import { VedaTensors } from "./tensors.js";

/** VEDA has no pinned memory of its own, and copies from any. */
const PINNED: PinnedAllocator = {
  dtypes: NUMERIC_DTYPES,
  access: "staged",
  outputAccess: "staged",
  allocate: (spec) => plainPages(spec, "staged"),
};

const openChannels = new Set<Channel>();
/** By ordinal. VEDA can neither end a context that has failed, nor make another for its card. */
const losses = new Map<number, ErrorDescription | undefined>();

/** NEC Vector Engines, through VEDA and veda-tensors. */
export const vedaDriver: Driver = {
  kind: ve.kind,
  checkLibraries: ({ id, env }) => void loadVeda(id, env),
  open: openCard,
};

function openCard(target: Target): Backend {
  const { id, env } = target;
  const veda = loadVeda(id, env);
  if (namedFolders(env).length === 0) refuseIfSimulated(id, env);
  startVeda(veda, id, () => {
    for (const channel of openChannels) channel.close();
  });
  const ordinal = ordinalOf(veda, id, minorOf(target));
  const loss = losses.get(ordinal);
  if (loss) throw errorFrom(loss);

  const size = new BigUint64Array(1);
  veda.vedaDeviceTotalMem(size, ordinal);
  const totalBytes = Number(size[0]);
  const channel = withStdoutOnStderr(() => new Channel({ id, ordinal, totalBytes }));
  openChannels.add(channel);
  return {
    runtime: `VEDA ${textFrom(veda.vedaGetVersion)}`,
    concurrency: 1,
    pinned: PINNED,
    tensors: new VedaTensors(channel, totalBytes),
    modules: modulesOn(channel),
    memory: async () => ({ totalBytes, ...(await channel.ask("memory")) }),
    close(onClosed) {
      openChannels.delete(channel);
      channel.close();
      losses.set(ordinal, channel.lost);
      onClosed();
    },
  };
}

/** The M of its `/dev/veM`. Unlike VEDA's ordinals, that does not depend on the environment. */
function minorOf({ env, lease }: Target): number {
  const card = discoverCards(new Machine(env)).find(({ pci }) => pci === lease?.pci);
  return Number.parseInt(basename(card?.folder ?? "").slice("ve".length), 10);
}
