import { writeSync } from "node:fs";
import { Socket } from "node:net";
import { orUndefined, toChipmuxError } from "../../common/errors.js";
import { requireExecutable } from "../../host/executables.js";
import { exitProcess } from "../../host/native.js";
import { signalName } from "../../host/signals.js";
import { exitCodeOf } from "../../job/ending.js";
import { ForegroundCommand } from "../../job/foreground.js";
import { SignalRelay } from "../../job/signal-relay.js";
import type { RankEnding } from "../protocol.js";
import type { GuardOrder, RunOrder } from "./guard-orders.js";
import { firstToBeTold, giveNotice } from "./notice.js";

// Supervises one rank's process tree, as `chipmux run` does a job's. The other side is guarded.ts.

const relay = new SignalRelay(false);
let running: ForegroundCommand | undefined;

/** Its stderr is the rank's. */
function complain(message: string): void {
  orUndefined(() => writeSync(2, `chipmux: ${message}\n`));
}

function report(ending: RankEnding): Promise<unknown> {
  return new Promise((resolve) => process.send?.(ending, resolve));
}

async function guard(order: RunOrder): Promise<void> {
  const { command, env, fds, outputFds, leaseId, graceMs, linger } = order;
  process.once("disconnect", () => {
    // With the agent dead and nobody reading, a rank that prints as it saves would die of a broken pipe.
    for (const fd of outputFds) new Socket({ fd, writable: false }).on("error", () => {}).resume();
    void running?.stop();
  });
  try {
    const spawn = {
      file: requireExecutable(command[0] as string, env),
      argv: command,
      env,
      fds: new Map(fds.map((fd) => [fd, fd])),
      lineage: leaseId,
    };
    running = new ForegroundCommand(spawn, { graceMs, linger: linger ? "afterSuccess" : "never" }, relay, complain);
    const { exitCode, signal } = await running.tree.leaderExit;
    // The other ranks must hear of a failure at once, whereas a success is one only when its leftovers have ended.
    if (exitCode === 0) await report({ exitCode: exitCodeOf(await running.ended) });
    else await report({ exitCode, signal: signal === undefined ? undefined : signalName(signal) });
    await running.ended;
  } catch (thrown) {
    const { message, exitCode } = toChipmuxError(thrown);
    complain(message);
    await report({ exitCode });
  }
  exitProcess(0);
}

process.on("message", (order: RunOrder | GuardOrder) => {
  if (order.type === "run") void guard(order);
  else if (order.type === "stop") void running?.stop({ graceMs: order.graceMs });
  else running?.spare(giveNotice(firstToBeTold(running.tree.members(), order.signal), order.signal));
});
