import { once } from "node:events";
import { workerData } from "node:worker_threads";
import { toChipmuxError } from "../../common/errors.js";
import { shellJoin } from "../../common/text.js";
import { Machine } from "../../host/machine.js";
import { kindOf } from "../../inventory/discovery.js";
import { withoutSavedSelections } from "../../vendors/inherited.js";
import type { LeaseAnswer, LeaseOrder } from "./lease.js";
import { nthAccelerator } from "./numbering.js";
import { takeDevice } from "./take-device.js";

const { device, env, argv, shareableKinds, port, answers }: LeaseOrder = workerData;

function answer(message?: LeaseAnswer): void {
  port.postMessage(message);
  Atomics.add(answers, 0, 1);
  Atomics.notify(answers, 0);
}

let id: string | undefined;
try {
  const machine = new Machine(withoutSavedSelections(env));
  id = typeof device === "string" ? device : await nthAccelerator(machine, device);
  const command = shellJoin([process.title, ...argv.slice(1)]);
  const { release, ...leased } = await takeDevice(machine, id, command, shareableKinds.includes(kindOf(id)));
  answer(leased);
  await once(port, "message");
  release();
  answer();
} catch (error) {
  answer({ id, error: toChipmuxError(error).toJSON() });
}
