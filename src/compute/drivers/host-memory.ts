import { Pages } from "../../host/pages.js";
import { allocateOnHost } from "../array/memory.js";
import type { Spec } from "../array/shape.js";
import type { MemoryAccess, PinnedBlock } from "../driver.js";

// What the drivers share in handling the host's memory.

export const MEMCPY = "void memcpy(void *target, const void *source, size_t length)";

/** Below this, a copy takes less time than the hop to another thread. */
export const LARGE_COPY_BYTES = 256 * 1024;

/** Pinned memory for a runtime that has none of its own, and takes any address. */
export function plainPages(spec: Spec, access: MemoryAccess): PinnedBlock {
  return allocateOnHost(spec, (byteLength) => Object.assign(new Pages(byteLength), { access }));
}
