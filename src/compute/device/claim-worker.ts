import { once } from "node:events";
import { workerData } from "node:worker_threads";
import { toChipmuxError } from "../../common/errors.js";
import { shellJoin } from "../../common/text.js";
import { Machine } from "../../host/machine.js";
import type { ClaimAnswer, ClaimOrder } from "./claim.js";
import { takeDevice } from "./take-device.js";

const { device, env, argv, port, answers }: ClaimOrder = workerData;

function answer(message?: ClaimAnswer): void {
  port.postMessage(message);
  Atomics.add(answers, 0, 1);
  Atomics.notify(answers, 0);
}

try {
  const { release, ...claimed } = await takeDevice(
    new Machine(env),
    device,
    shellJoin([process.title, ...argv.slice(1)]),
  );
  answer(claimed);
  await once(port, "message");
  release();
  answer();
} catch (error) {
  answer({ error: toChipmuxError(error).toJSON() });
}
