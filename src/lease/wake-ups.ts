import { type Backoff, pollWithBackoff } from "../common/async.js";
import { listenToBell } from "../host/bell.js";
import { type Claim, readLeases } from "../inventory/claims.js";
import { findHolders } from "../inventory/holders.js";
import type { Obstacle } from "./bid.js";
import { bellOf } from "./claim-file.js";
import { place } from "./placement.js";
import type { Request } from "./request.js";
import type { FullShare } from "./share.js";

const CLOSE_POLL: Backoff = { firstMs: 25, growth: 2, slowestMs: 1000 };

type Obstacles = ReadonlyMap<string, Obstacle>;

/**
 * A smallest group of the obstacles that still blocks every valid set, so that a waiter need watch only these. Empty if
 * the obstacles leave a set free.
 */
export function decisiveObstacles({ candidates, count, shapes }: Request, obstacles: Obstacles): Obstacles {
  const decisive = new Map(obstacles);
  const leavesSetFree = () => place({ count, shapes, free: candidates.filter(({ id }) => !decisive.has(id)) });
  if (leavesSetFree()) return new Map();
  // Those that ring no bell are the first to be dropped.
  const cost = ([, obstacle]: [string, Obstacle]) => (claimBehind(obstacle) ? 1 : 0);
  for (const [id, obstacle] of [...obstacles].sort((a, b) => cost(a) - cost(b))) {
    decisive.delete(id);
    if (leavesSetFree()) decisive.set(id, obstacle);
  }
  return decisive;
}

function claimBehind(obstacle: Obstacle): Claim | undefined {
  if (obstacle.type === "promised") return obstacle.ticket;
  return obstacle.type === "leased" && obstacle.confirmed ? obstacle.lease : undefined;
}

export interface WakeUps {
  /** False if one of the obstacles could go unnoticed, so that only trying again will tell. */
  complete: boolean;
  cancel(): void;
}

/**
 * Calls `wake` when one of the obstacles may have gone.
 * @param fullShare Given if that alone is in the way.
 */
export function arrangeWakeUps(
  request: Request,
  obstacles: Obstacles,
  fullShare: FullShare | undefined,
  wake: () => void,
): WakeUps {
  const isSeenOpen = (obstacle: Obstacle) => obstacle.type === "open" && obstacle.holders.length > 0;
  const others = [...obstacles.values()].filter((obstacle) => !isSeenOpen(obstacle));
  const paths = new Set(others.map((obstacle) => claimBehind(obstacle)?.path));
  for (const lease of fullShare?.leases ?? []) paths.add(lease.path);
  if (fullShare?.leases.length === 0) paths.add(undefined);
  const stops = [...paths].map((path) => (path === undefined ? undefined : listenToBell(bellOf(path), wake)));
  if (others.length < obstacles.size) stops.push(pollForClose(request, obstacles, wake));
  const cancel = () => {
    for (const stop of stops) stop?.();
  };
  return { complete: !stops.includes(undefined), cancel };
}

/** The kernel announces nothing when a process without a lease closes a device, so those processes are polled. */
function pollForClose({ machine, all }: Request, obstacles: Obstacles, wake: () => void): () => void {
  const open = [...obstacles].flatMap(([id, obstacle]) => (obstacle.type === "open" ? { id, ...obstacle } : []));
  const pids = [...new Set(open.flatMap(({ holders }) => holders.map(({ pid }) => pid)))];
  const areStillOpen = async () => {
    const { byDevice } = await findHolders(machine, all, readLeases(machine), pids);
    return open.every(({ id, holders }) => (byDevice.get(id)?.length ?? 0) >= holders.length);
  };
  return pollWithBackoff(CLOSE_POLL, async () => {
    // A look that fails is left to the next bid, which reports it.
    const unchanged = await areStillOpen().catch(() => false);
    if (!unchanged) wake();
    return unchanged;
  });
}
