import { orUndefined } from "../../../common/errors.js";
import { Pages } from "../../../host/pages.js";
import type { DType } from "../../array/dtype.js";
import { allocateOnHost } from "../../array/memory.js";
import type { PinnedAllocator, PinnedBlock } from "../../driver.js";
import { BUFFER_TYPES } from "./api/abi.js";
import type { PjrtDevice } from "./device.js";

/** A multiple of every page size, since a plugin maps whole pages. */
const MAPPING_UNIT = 65536;

export function pinnedAllocator(device: PjrtDevice): PinnedAllocator {
  const trial = allocateBlock(device, 1);
  trial.release();
  trial.unmap();
  return {
    dtypes: Object.keys(BUFFER_TYPES) as DType[],
    access: trial.access,
    // An executable makes its own outputs.
    outputAccess: device.client.isHost ? "staged" : trial.access,
    allocate: (spec) => allocateOnHost(spec, (byteLength) => allocateBlock(device, byteLength)),
  };
}

function allocateBlock({ plugin, client }: PjrtDevice, byteLength: number): PinnedBlock {
  const { isHost } = client;
  const length = isHost ? byteLength : Math.max(1, Math.ceil(byteLength / MAPPING_UNIT)) * MAPPING_UNIT;
  const pages = new Pages(length);
  const mapping = { client: client.handle, data: pages.address };
  const isMapped =
    !isHost && orUndefined(() => plugin.call("Client_DmaMap", { ...mapping, size: length })) !== undefined;
  const unmapFromDevice = isMapped ? plugin.owe("Client_DmaUnmap", mapping) : undefined;
  return {
    address: pages.address,
    locked: pages.locked,
    access: isHost ? "shared" : isMapped ? "dma" : "staged",
    release() {
      if (unmapFromDevice) orUndefined(unmapFromDevice);
      pages.release();
    },
    unmap: () => pages.unmap(),
  };
}
