import { existsSync } from "node:fs";
import { ChipmuxError } from "../../../common/errors.js";
import { splitList } from "../../../common/text.js";
import { Machine } from "../../../host/machine.js";
import { getenv } from "../../../host/native.js";
import { discoverNpus, type Npu, targetName } from "../../../vendors/mblt/discover.js";
import type { Target } from "../../driver.js";
import { refuseIfSimulated } from "../simulated.js";
import { Bridge, request, Threads } from "./bridge.js";
import { PYTHON_SETTING } from "./locate.js";

const VISIBLE_DEVICES = "QBRUNTIME_VISIBLE_DEVICES";
const ARIES_CORES = 8;
/** As the runtime has it: one call's data moves while another's is computed on. */
const CALLS_PER_CORE = 2;

/** An open chip. */
export class QbDevice {
  readonly id: string;
  readonly bridge: Bridge;
  readonly handle: number;
  readonly runtime: string;
  readonly isAries: boolean;
  readonly cores: number;
  readonly concurrency: number;
  readonly threads: Threads;
  readonly #close: () => void;

  constructor(target: Target) {
    this.id = target.id;
    this.bridge = Bridge.load(target);
    const npu = findNpu(target);
    const { handle, name, version } = this.bridge.call<{ handle: number; name: string; version: string }>(
      request(`open ${this.id}`, "open_device", targetName(npu), runtimeNumber(npu, target)),
    );
    this.handle = handle;
    this.#close = this.bridge.owe(request(`close ${this.id}`, "close_device", handle));
    this.runtime = `qb Runtime ${version.replace(/^v/, "")} for ${name}`;
    this.isAries = npu.family === "aries";
    this.cores = this.isAries ? ARIES_CORES : 1;
    this.concurrency = this.cores * CALLS_PER_CORE;
    this.threads = new Threads(this.bridge, handle, this.concurrency);
  }

  close(): void {
    this.threads.close();
    this.#close();
  }
}

function findNpu({ id, env }: Target): Npu {
  const npu = discoverNpus(new Machine(env))[Number(id.split(":")[1])] as Npu;
  // Where the host has no real node of that name, the runtime's own error says more.
  if (!env[PYTHON_SETTING] && npu.nodes.some(existsSync)) refuseIfSimulated(id, env);
  return npu;
}

/** The runtime numbers the devices that its variable lists from 0, and reads that from C's environment. */
function runtimeNumber({ number = 0, nodes }: Npu, { id }: Target): number {
  const visible = splitList(getenv(VISIBLE_DEVICES) ?? "");
  const position = visible.length === 0 ? number : visible.map(Number).indexOf(number);
  if (position >= 0) return position;
  const message = `${id} is ${nodes[0]}, which ${VISIBLE_DEVICES}=${visible} hides`;
  throw new ChipmuxError("NO_SUCH_DEVICE", message, `Unset ${VISIBLE_DEVICES}, or add ${number} to it.`);
}
