import { type ChildProcess, spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { deferred } from "../../common/async.js";
import { ChipmuxError } from "../../common/errors.js";
import { packagePath } from "../../common/package.js";
import { limitFor, stopLineage } from "../../host/lineage.js";
import { sendOrder } from "./guard-orders.js";
import type { Launch } from "./guarded.js";

/** What a rank that Ray has started needs in order to put itself under its guard. */
export interface Guardianship {
  guard: number;
  mark: number;
}

/** The guard of such a rank. It has the lease's locks, so the chips stay taken while any of the rank's processes lives. */
export class ActorGuard {
  readonly ready: Promise<Guardianship>;
  readonly #guard: ChildProcess;
  readonly #ended = deferred();

  constructor({ locks, graceMs }: Pick<Launch, "locks" | "graceMs">) {
    // No process of ours is the rank's ancestor, so it joins a lineage by itself.
    const lineage = randomUUID();
    const mark = Number(limitFor(lineage));
    const args = [packagePath("dist", "slice-actor-guard.js"), lineage, String(graceMs)];
    const guard = spawn(process.execPath, args, {
      stdio: ["ignore", "ignore", "ignore", "ipc", ...locks],
      env: {},
      detached: true,
    });
    this.#guard = guard;
    const ready = deferred<Guardianship>();
    this.ready = ready.promise;
    guard.once("message", () => ready.resolve({ guard: guard.pid as number, mark })).on("error", ready.reject);
    guard.once("close", async (code) => {
      ready.reject(new ChipmuxError("CLUSTER_FAILED", "a rank's guard did not start", "See `chipmux slice doctor`."));
      if (code !== 0) await stopLineage(lineage, graceMs);
      this.#ended.resolve();
    });
  }

  giveNotice(signal: NodeJS.Signals): void {
    sendOrder(this.#guard, { type: "notice", signal });
  }

  /** TERM to the rank and all that it has started, and KILL after the grace period. */
  stop(graceMs?: number): Promise<void> {
    sendOrder(this.#guard, { type: "stop", graceMs });
    return this.#ended.promise;
  }
}
