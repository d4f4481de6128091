import { openSync } from "node:fs";
import { json } from "node:stream/consumers";
import { ChipmuxError, toChipmuxError } from "../../../common/errors.js";
import { tryLock } from "../../../host/flock.js";
import { Machine } from "../../../host/machine.js";
import { exitProcess } from "../../../host/native.js";
import { type Calls, REPLY_MARK, type Reply, type RequestOf, type ResultOf } from "../protocol.js";
import { inspect } from "./inspect.js";
import { startHead, startWorker, stop } from "./roles.js";

// The program that `slice up` and `slice down` run on each host: a call's name, its request on stdin, and one reply.

const machine = new Machine();

const HANDLERS: { [Name in keyof Calls]: (request: RequestOf<Name>) => Promise<ResultOf<Name>> } = {
  inspect: (request) => inspect(machine, request),
  startHead: (request) => startHead(lockedFolder(), request),
  startWorker: (request) => startWorker(lockedFolder(), request),
  stop: (request) => stop(lockedFolder(), request),
};

/** Under `/tmp`, because a home folder may be shared between hosts, or too long a path for Ray's sockets. */
function lockedFolder(): string {
  const folder = machine.scratchFolder("ray");
  if (!folder)
    throw new ChipmuxError("BAD_FILE", "/tmp has no room for a folder of this user's own", "Check its owner and mode.");
  if (tryLock(openSync(folder, "r"), "exclusive")) return folder;
  throw new ChipmuxError(
    "CLUSTER_FAILED",
    "another `slice up` or `slice down` is at work there",
    "Try again when it has ended.",
  );
}

async function answer(): Promise<Reply<unknown>> {
  try {
    return { result: await HANDLERS[process.argv[2] as keyof Calls]((await json(process.stdin)) as never) };
  } catch (error) {
    return { error: toChipmuxError(error).toJSON() };
  }
}

process.stdout.write(`\n${REPLY_MARK}${JSON.stringify(await answer())}\n`, () => exitProcess(0));
