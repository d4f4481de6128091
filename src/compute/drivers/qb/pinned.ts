import { orUndefined } from "../../../common/errors.js";
import { reserveAddresses } from "../../../host/pages.js";
import { byteLengthOf } from "../../array/dtype.js";
import { type Spec, specOf } from "../../array/shape.js";
import type { PinnedAllocator, PinnedBlock } from "../../driver.js";
import { plainPages } from "../host-memory.js";
import { request } from "./bridge.js";
import type { QbDevice } from "./device.js";

/** The runtime's own pinned pages, which a REGULUS reads and writes in place. */
export class SharedBlock implements PinnedBlock {
  readonly address: bigint;
  readonly locked = true;
  readonly access = "shared";
  readonly handle: number;
  readonly #device: QbDevice;
  readonly #byteLength: number;
  #unreserve?: () => void;

  constructor(device: QbDevice, { dtype, shape, size, key }: Spec) {
    const dimensions = shape.length > 0 ? shape : [1];
    const { handle, address } = device.bridge.call<{ handle: number; address: number }>(
      request(`allocate ${key} on ${device.id}`, "allocate", device.handle, dtype, dimensions),
    );
    this.address = BigInt(address);
    this.handle = handle;
    this.#device = device;
    this.#byteLength = byteLengthOf(dtype, size);
  }

  release(): void {
    this.#device.bridge.call(request("free pinned memory", "free", this.#device.handle, this.handle));
    // The runtime has given up the addresses along with the memory.
    this.#unreserve = reserveAddresses(this.address, this.#byteLength);
  }

  unmap(): void {
    this.#unreserve?.();
  }
}

export function pinnedAllocator(device: QbDevice): PinnedAllocator {
  // Only the runtime knows whether it has pinned memory for a REGULUS that is attached by USB.
  const trial = device.isAries ? undefined : orUndefined(() => new SharedBlock(device, specOf("uint8", [1])));
  trial?.release();
  trial?.unmap();
  const access = trial?.access ?? "staged";
  return {
    dtypes: ["float32", "uint8"],
    access,
    outputAccess: access,
    allocate: (spec) => (trial && spec.size > 0 ? new SharedBlock(device, spec) : plainPages(spec, access)),
  };
}
